//! Tracing spans and metrics, in the terms of OpenTelemetry's GenAI conventions. They hold names, ids and counts, and
//! no content.

use depute_llm::{LlmError, LlmErrorKind, Reply, Request, Route, ToolCall, Usage};
use tokio::time::Instant;
use tracing::{Level, Span, event, field::Empty, info_span};

use crate::TurnHooks;

/// The target of the events that carry measurements, in the form that `tracing_opentelemetry::MetricsLayer` reads.
pub const METRICS_TARGET: &str = "depute::metrics";

/// What the conventions say of a histogram, and an event cannot. A host gives it to its meter provider as a view.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Histogram {
    /// The instrument's name.
    pub name: &'static str,
    /// Its unit, in UCUM.
    pub unit: &'static str,
    /// What it measures.
    pub description: &'static str,
    /// The upper ends of its buckets.
    pub boundaries: &'static [f64],
}

/// All the metrics that are emitted.
pub const HISTOGRAMS: &[Histogram] = &[
    Histogram {
        name: "gen_ai.client.token.usage",
        unit: "{token}",
        description: "Number of input and output tokens used.",
        boundaries: &[
            1., 4., 16., 64., 256., 1024., 4096., 16384., 65536., 262144., 1048576., 4194304., 16777216., 67108864.,
        ],
    },
    Histogram {
        name: "gen_ai.client.operation.duration",
        unit: "s",
        description: "GenAI operation duration.",
        boundaries: &[0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1.28, 2.56, 5.12, 10.24, 20.48, 40.96, 81.92],
    },
];

/// The span of one agent's work. Whoever knows them records `gen_ai.agent.id` and `gen_ai.conversation.id`.
pub fn agent(above: &Span, name: &str, provider: &str, model: &str) -> Span {
    info_span!(
        parent: above,
        "invoke_agent",
        otel.name = format_args!("invoke_agent {name}"),
        // An external agent works in another process.
        otel.kind = if provider == "external" { "client" } else { "internal" },
        otel.status_code = Empty,
        gen_ai.operation.name = "invoke_agent",
        gen_ai.agent.name = name,
        gen_ai.agent.id = Empty,
        gen_ai.conversation.id = Empty,
        gen_ai.provider.name = provider_name(provider),
        gen_ai.request.model = model,
        "error.type" = Empty,
    )
}

/// Marks a span's operation as failed. `kind` is one of a few fixed words, never a message.
pub fn record_error(span: &Span, kind: impl std::fmt::Display) {
    span.record("error.type", tracing::field::display(kind)).record("otel.status_code", "error");
}

/// One attempt at a request. Dropping it ends its span and emits its metrics, also if it was cancelled.
pub(crate) struct Chat<'a> {
    span: Span,
    route: &'a Route,
    start: Instant,
    error_type: Option<&'static str>,
    usage: Usage,
}

impl<'a> Chat<'a> {
    pub(crate) fn begin(route: &'a Route, request: &Request<'_>, hooks: &dyn TurnHooks) -> Self {
        let server = route.endpoint.provider().server();
        let span = info_span!(
            "chat",
            otel.name = format_args!("chat {}", route.model.model),
            otel.kind = "client",
            otel.status_code = Empty,
            gen_ai.operation.name = "chat",
            gen_ai.provider.name = provider_name(&route.model.provider),
            gen_ai.conversation.id = hooks.conversation_id(),
            gen_ai.request.model = &*route.model.model,
            gen_ai.request.max_tokens = count(request.max_output_tokens),
            gen_ai.request.temperature = request.preamble.tuning().temperature,
            // Only the provider knows this one.
            gen_ai.request.stream = Empty,
            "gen_ai.output.type" = request.result_schema.map(|_| "json"),
            gen_ai.usage.input_tokens = Empty,
            gen_ai.usage.output_tokens = Empty,
            gen_ai.usage.cache_read.input_tokens = Empty,
            gen_ai.usage.cache_creation.input_tokens = Empty,
            gen_ai.usage.cache_write.input_tokens = Empty,
            server.address = server.map(|(host, _)| host),
            server.port = server.map(|(_, port)| i64::from(port)),
            "error.type" = Empty,
        );
        Self { span, route, start: Instant::now(), error_type: Some("cancelled"), usage: Usage::default() }
    }

    pub(crate) fn span(&self) -> &Span {
        &self.span
    }

    pub(crate) fn note_result(&mut self, result: &Result<Reply, LlmError>) {
        match result {
            Ok(reply) => {
                self.error_type = None;
                self.usage = reply.usage.unwrap_or_default();
            }
            Err(error) => {
                self.error_type = Some(error_type(error.kind));
                self.usage = error.usage.unwrap_or_default();
            }
        }
    }

    /// A count of 0 is one that the provider left out, so it is not recorded.
    fn record_usage(&self) {
        let Usage { input_tokens, output_tokens, cache_read_tokens, cache_write_tokens } = self.usage;
        if input_tokens > 0 {
            self.span.record("gen_ai.usage.input_tokens", count(input_tokens));
            self.span.record("gen_ai.usage.cache_read.input_tokens", count(cache_read_tokens));
            // The conventions have renamed this one since version 1.41, and backends know either name.
            self.span.record("gen_ai.usage.cache_creation.input_tokens", count(cache_write_tokens));
            self.span.record("gen_ai.usage.cache_write.input_tokens", count(cache_write_tokens));
        }
        if output_tokens > 0 {
            self.span.record("gen_ai.usage.output_tokens", count(output_tokens));
        }
    }

    /// The events have no parent, so that they do not also show in a trace.
    fn emit_metrics(&self) {
        let provider = provider_name(&self.route.model.provider);
        let model = &*self.route.model.model;
        let server = self.route.endpoint.provider().server();
        let (address, port) = server.map(|(host, port)| (host, i64::from(port))).unzip();
        event!(
            target: METRICS_TARGET,
            parent: None,
            Level::INFO,
            histogram.gen_ai.client.operation.duration = self.start.elapsed().as_secs_f64(),
            gen_ai.operation.name = "chat",
            gen_ai.provider.name = provider,
            gen_ai.request.model = model,
            server.address = address,
            server.port = port,
            "error.type" = self.error_type,
        );
        let counts = [("input", self.usage.input_tokens), ("output", self.usage.output_tokens)];
        for (token_type, tokens) in counts.into_iter().filter(|&(_, tokens)| tokens > 0) {
            event!(
                target: METRICS_TARGET,
                parent: None,
                Level::INFO,
                histogram.gen_ai.client.token.usage = tokens,
                gen_ai.operation.name = "chat",
                gen_ai.provider.name = provider,
                gen_ai.request.model = model,
                server.address = address,
                server.port = port,
                "gen_ai.token.type" = token_type,
            );
        }
    }
}

impl Drop for Chat<'_> {
    fn drop(&mut self) {
        if let Some(kind) = self.error_type {
            record_error(&self.span, kind);
        }
        self.record_usage();
        self.emit_metrics();
    }
}

fn error_type(kind: LlmErrorKind) -> &'static str {
    match kind {
        LlmErrorKind::Transient => "transient",
        LlmErrorKind::ContextOverflow => "context_overflow",
        LlmErrorKind::Permanent => "permanent",
        _ => "_OTHER",
    }
}

pub(crate) fn tool(call: &ToolCall, agent: &str) -> Span {
    info_span!(
        "execute_tool",
        otel.name = format_args!("execute_tool {}", call.name),
        otel.status_code = Empty,
        gen_ai.operation.name = "execute_tool",
        gen_ai.agent.name = agent,
        gen_ai.tool.name = call.name,
        gen_ai.tool.call.id = call.id,
        "gen_ai.tool.type" = "function",
        "error.type" = Empty,
    )
}

/// The conventions prescribe a name for each well-known provider, and only these differ from Depute's.
fn provider_name(registry_key: &str) -> &str {
    match registry_key {
        "gemini" => "gcp.gemini",
        "vertex" => "gcp.vertex_ai",
        "bedrock" => "aws.bedrock",
        "azure" => "azure.ai.openai",
        "mistral" => "mistral_ai",
        "xai" => "x_ai",
        other => other,
    }
}

/// OpenTelemetry's integers are signed, and an unsigned field would be exported as a string.
fn count(tokens: u64) -> i64 {
    tokens.try_into().unwrap_or(i64::MAX)
}
