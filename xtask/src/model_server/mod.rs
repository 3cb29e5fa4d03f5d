//! A chat-completions server on loopback, whose replies a scripted model makes.

mod message;
mod request;

use std::{
    io::{self, Read, Write},
    net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream},
    sync::Arc,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use parking_lot::{Mutex, MutexGuard};
use serde_json::json;

pub(crate) use self::{
    message::{Function, Message},
    request::Request,
};

/// Long enough that many kills find requests in flight.
const LATENCY: Duration = Duration::from_millis(8);
/// What each reply is reported to have cost.
pub(crate) const OUTPUT_TOKENS: usize = 10;

pub(crate) trait Model: Send + 'static {
    /// `None` drops the connection, which fails the agent.
    fn answer(&mut self, request: Request) -> Option<Message>;

    /// How long a reply takes.
    fn latency(&self) -> Duration {
        LATENCY
    }
}

/// It serves until the process ends.
pub(crate) struct Server<M> {
    address: SocketAddr,
    model: Arc<Mutex<M>>,
}

impl<M: Model> Server<M> {
    pub(crate) fn start(model: M) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let server = Self { address: listener.local_addr()?, model: Arc::new(Mutex::new(model)) };
        let model = server.model.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let model = model.clone();
                // Killed clients break connections. For a live one, an error here fails the run.
                thread::spawn(move || drop(serve(stream, &model)));
            }
        });
        Ok(server)
    }

    pub(crate) fn model(&self) -> MutexGuard<'_, M> {
        self.model.lock()
    }

    /// The address for a client whose requests carry the number `client`.
    pub(crate) fn url(&self, client: usize) -> String {
        format!("http://{}/{client}", self.address)
    }

    /// The settings that make this the provider `script`, and `script/usual` the default model. The requests of a
    /// process that has them carry the number `client`.
    pub(crate) fn settings(&self, client: usize) -> String {
        format!(
            r#"model = "script/usual"
            providers.script = {{ kind = "openai", base_url = "{}", max_retries = 0 }}
            "#,
            self.url(client)
        )
    }
}

fn serve(mut stream: TcpStream, model: &Mutex<impl Model>) -> Result<()> {
    let (client, body) = read_request(&mut stream)?;
    let request = Request { client, input_tokens: body.len() / 4, ..serde_json::from_slice(&body)? };
    let (input, output) = (request.input_tokens, OUTPUT_TOKENS);
    let usage = json!({"prompt_tokens": input, "completion_tokens": output, "total_tokens": input + output});
    let is_streamed = request.stream;
    let reply = model.lock().answer(request).context("the request is refused")?;
    let latency = model.lock().latency();
    thread::sleep(latency);

    let calls = reply.tool_calls.iter().enumerate();
    let calls =
        calls.map(|(index, it)| json!({"index": index, "id": it.id, "type": "function", "function": it.function}));
    let delta = json!({"role": "assistant", "content": reply.content, "tool_calls": calls.collect::<Vec<_>>()});
    let finish = if reply.tool_calls.is_empty() { "stop" } else { "tool_calls" };
    if !is_streamed {
        let choices = [json!({"index": 0, "message": delta, "finish_reason": finish})];
        let whole = json!({"id": "0", "object": "chat.completion", "created": 1, "model": "usual", "choices": choices, "usage": usage});
        let response = format!("HTTP/1.1 200 OK\r\ncontent-type: application/json\r\nconnection: close\r\n\r\n{whole}");
        return Ok(stream.write_all(response.as_bytes())?);
    }
    let events = [
        json!({"choices": [{"index": 0, "delta": delta}]}),
        json!({"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]}),
        json!({"choices": [], "usage": usage}),
    ];
    stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\n")?;
    for event in events {
        stream.write_all(format!("data: {event}\n\n").as_bytes())?;
    }
    Ok(stream.write_all(b"data: [DONE]\n\n")?)
}

/// The client that sent a request, which its path begins with, and its body.
fn read_request(stream: &mut TcpStream) -> Result<(usize, Vec<u8>)> {
    let (mut bytes, mut piece) = (Vec::new(), [0; 16 * 1024]);
    loop {
        let count = stream.read(&mut piece)?;
        ensure!(count > 0, "the client is gone");
        bytes.extend(&piece[..count]);
        let mut headers = [httparse::EMPTY_HEADER; 32];
        let mut request = httparse::Request::new(&mut headers);
        let httparse::Status::Complete(head) = request.parse(&bytes)? else { continue };
        let length = request.headers.iter().find(|it| it.name.eq_ignore_ascii_case("content-length"));
        if bytes.len() - head >= str::from_utf8(length.context("no length")?.value)?.parse()? {
            let client = request.path.and_then(|path| path.split('/').nth(1)).context("no client")?;
            return Ok((client.parse()?, bytes[head..].to_vec()));
        }
    }
}
