//! The spans and the metrics of a run, and their export.

use std::{collections::BTreeMap, fmt::Debug, sync::Arc};

use depute::llm::LlmErrorKind;
use depute_testkit::{World, call, calls, delegate, fail, say, turns};
use parking_lot::Mutex;
use serde_json::json;
use tracing::{
    Event, Subscriber,
    field::Field,
    span::{Attributes, Id, Record},
};
use tracing_subscriber::{
    Layer,
    layer::{Context, SubscriberExt},
    registry::LookupSpan,
    util::SubscriberInitExt,
};

type Fields = BTreeMap<&'static str, String>;

/// Each span that has ended, with the names of the spans down to it, and each event, with its target.
#[derive(Clone, Default)]
struct Ended(Arc<Mutex<Vec<(String, Fields)>>>);

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Ended {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let fields = Fields::from([("otel.name", attributes.metadata().name().to_owned())]);
        context.span(id).unwrap().extensions_mut().insert(fields);
        self.on_record(id, &Record::new(attributes.values()), context);
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, S>) {
        let span = context.span(id).unwrap();
        values.record(&mut |field: &Field, value: &dyn Debug| {
            let value = format!("{value:?}").trim_matches('"').to_owned();
            span.extensions_mut().get_mut::<Fields>().unwrap().insert(field.name(), value);
        });
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut fields = Fields::new();
        event.record(&mut |field: &Field, value: &dyn Debug| {
            fields.insert(field.name(), format!("{value:?}").trim_matches('"').to_owned());
        });
        self.0.lock().push((event.metadata().target().to_owned(), fields));
    }

    fn on_close(&self, id: Id, context: Context<'_, S>) {
        let scope = context.span_scope(&id).unwrap().from_root();
        let mut scope: Vec<_> = scope.map(|span| span.extensions().get::<Fields>().unwrap().clone()).collect();
        let path = scope.iter().map(|fields| &*fields["otel.name"]).collect::<Vec<_>>().join(" / ");
        self.0.lock().push((path, scope.pop().unwrap()));
    }
}

#[tokio::test]
async fn spans_nest_as_the_agents_do_and_each_attempt_is_measured_with_no_content() {
    // It is the whole process's, since tests that run beside this one would otherwise switch the spans off.
    let ended = Ended::default();
    tracing_subscriber::registry().with(ended.clone()).init();
    let world = World::new("agents.max_spawn_depth = 2");
    let read = |path| call("read_file", json!({"path": path}));
    let handoff = call(depute::turn::delegation::HANDOFF_TOOL_NAME, json!({"child_agent_id": "head"}));
    world
        .put("private.txt", "private content")
        .agent("desk", "can_handoff_to: [head]\ncan_delegate_to: [boss]", calls([handoff]))
        .agent(
            "head",
            "can_delegate_to: [boss]",
            turns([say(""), calls([delegate("boss", "private")]), say("private")]),
        )
        .agent("boss", "can_delegate_to: [clerk]", turns([calls([delegate("clerk", "private")]), say("private")]))
        .agent("clerk", "", turns([calls([read("private.txt"), read("private")]), fail(LlmErrorKind::Permanent)]));
    let report = world.run(depute::Prompt { agent: Some("desk".into()), ..("private").into() }).await;

    let mut measurements = ended.0.lock().clone();
    measurements.retain(|(target, fields)| target == "depute::metrics" && fields["gen_ai.request.model"] == "clerk");
    let of = |metric: &str, attribute: &str| -> Vec<_> {
        let measured = measurements.iter().filter(|(_, fields)| fields.contains_key(metric));
        measured.map(|(_, fields)| fields.get(attribute).map_or("none", |it| it)).collect()
    };
    assert_eq!(of("histogram.gen_ai.client.operation.duration", "error.type"), ["none", "permanent"]);
    assert_eq!(of("histogram.gen_ai.client.token.usage", "gen_ai.token.type"), ["input", "output"]);

    let mut spans = ended.0.lock().clone();
    let is_ours = |path: &str| path.starts_with("run / invoke_agent desk");
    spans.retain(|(path, _)| is_ours(path));
    let outline = spans.iter().map(|(path, fields)| {
        assert_eq!(fields.contains_key("error.type"), fields.get("otel.status_code").is_some_and(|it| it == "error"));
        format!("{} {}", path.replace("invoke_agent ", ""), fields.get("error.type").map_or("ok", |it| it))
    });
    let mut outline: Vec<_> = outline.collect();
    outline.sort();
    outline.dedup();
    let expected = [
        "run / desk / chat desk ok",
        "run / desk / head / boss / chat boss ok",
        "run / desk / head / boss / clerk / chat clerk ok",
        "run / desk / head / boss / clerk / chat clerk permanent",
        "run / desk / head / boss / clerk / execute_tool read_file ok",
        "run / desk / head / boss / clerk / execute_tool read_file tool_error",
        "run / desk / head / boss / clerk failed",
        "run / desk / head / boss ok",
        "run / desk / head / chat head ok",
        "run / desk / head ok",
        "run / desk ok",
    ];
    assert_eq!(outline, expected);

    let tokens = spans.iter().filter_map(|(_, fields)| fields.get("gen_ai.usage.input_tokens")?.parse::<u64>().ok());
    assert_eq!(tokens.sum::<u64>(), report.usage.input_tokens);
    let mut chats = spans.iter().filter(|(_, fields)| fields["gen_ai.operation.name"] == "chat");
    assert!(chats.all(|(_, fields)| fields["gen_ai.conversation.id"] == report.run.to_string()));
    let all = format!("{spans:?} {measurements:?}");
    assert!(all.contains(&report.run.to_string()) && all.contains(&report.delegations[1].id.to_string()));
    for content in ["private", "You are", "scripted failure"] {
        assert!(!all.contains(content), "{content} is in {all}");
    }
}

#[cfg(feature = "otlp")]
#[test]
fn spans_and_metrics_reach_a_collector_before_the_command_exits_and_hold_no_key() {
    use std::{
        io::{BufRead, BufReader, Read, Write},
        net::TcpListener,
        sync::mpsc,
    };

    use crate::project::Project;

    let (collector, (sender, received)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let endpoint = format!("http://{}", collector.local_addr().unwrap());
    let choice = json!({"message": {"content": "Whole."}, "finish_reason": "stop"});
    let reply = json!({"choices": [choice], "usage": {"prompt_tokens": 900, "completion_tokens": 3}});
    // The collector stands in for the model too, which is busy at first.
    let mut replies = [("503 Busy", json!({})), ("200 OK", reply)].into_iter();
    std::thread::spawn(move || {
        for stream in collector.incoming() {
            let mut stream = BufReader::new(stream.unwrap());
            let head: Vec<_> = (&mut stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
            let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
            let mut body = vec![0; length.parse().unwrap()];
            stream.read_exact(&mut body).unwrap();
            if head[0].contains("/chat/completions") {
                let (status, body) = replies.next().unwrap();
                let headers = "content-type: application/json\r\nconnection: close";
                write!(stream.get_mut(), "HTTP/1.1 {status}\r\n{headers}\r\n\r\n{body}").unwrap();
                continue;
            }
            sender.send(format!("{} {}", head[0], String::from_utf8_lossy(&body))).unwrap();
            stream.get_mut().write_all(b"HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n").unwrap();
        }
    });
    let provider = format!("providers.flaky = {{ kind = 'openai', base_url = '{endpoint}', api_key_env = 'KEY' }}");
    let project = Project::new("", &provider);
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_depute"));
    command.current_dir(project.path("")).env_clear().env("HOME", project.path("..")).env("DEPUTE_HOME", "../home");
    command.env("KEY", "private-key").env("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint);
    assert!(command.args(["run", "--model", "flaky/m", "private prompt"]).output().unwrap().status.success());

    let sent: String = received.try_iter().collect();
    for part in ["POST /v1/traces", "invoke_agent lead", "chat m", "transient", "gen_ai.conversation.id"] {
        assert!(sent.contains(part), "{part} is not in {sent}");
    }
    let metrics = &sent[sent.find("POST /v1/metrics").unwrap()..];
    for part in ["gen_ai.token.type", "{token}", "\u{1a}\u{1}s", "server.address", "transient"] {
        assert!(metrics.contains(part), "{part} is not in {metrics}");
    }
    for histogram in depute::turn::spans::HISTOGRAMS {
        // Protobuf packs the boundaries in a row.
        let boundaries: Vec<u8> = histogram.boundaries.iter().flat_map(|it| it.to_le_bytes()).collect();
        assert!(metrics.contains(histogram.name) && metrics.contains(&*String::from_utf8_lossy(&boundaries)));
    }
    assert!(sent.contains("gen_ai.request.stream"), "{sent}");
    assert!(!sent.contains("private") && !sent.contains("Whole"), "{sent}");
}
