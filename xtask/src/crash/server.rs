//! A chat-completions server on loopback, which puts each request to the referee.

use std::{
    io::{self, Read, Write},
    net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream},
    sync::Arc,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use parking_lot::{Mutex, MutexGuard};
use serde::Deserialize;
use serde_json::json;

use super::{message::Message, referee::Referee};

/// Long enough that many kills find requests in flight.
const LATENCY: Duration = Duration::from_millis(8);

/// It serves until the process ends.
pub(super) struct Server {
    pub(super) address: SocketAddr,
    referee: Arc<Mutex<Referee>>,
}

impl Server {
    pub(super) fn start() -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let server = Self { address: listener.local_addr()?, referee: Arc::default() };
        let referee = server.referee.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let referee = referee.clone();
                // Killed clients break connections. For a live one, an error here fails the run.
                thread::spawn(move || drop(serve(stream, &referee)));
            }
        });
        Ok(server)
    }

    pub(super) fn referee(&self) -> MutexGuard<'_, Referee> {
        self.referee.lock()
    }
}

fn serve(mut stream: TcpStream, referee: &Mutex<Referee>) -> Result<()> {
    #[derive(Deserialize)]
    struct Request {
        messages: Vec<Message>,
    }

    let (life, body) = read_request(&mut stream)?;
    let Request { messages } = serde_json::from_slice(&body)?;
    let reply = referee.lock().answer(life, messages).context("the request is refused")?;
    thread::sleep(LATENCY);

    let calls = reply.tool_calls.iter().enumerate();
    let calls =
        calls.map(|(index, it)| json!({"index": index, "id": it.id, "type": "function", "function": it.function}));
    let delta = json!({"role": "assistant", "content": reply.content, "tool_calls": calls.collect::<Vec<_>>()});
    let finish = if reply.tool_calls.is_empty() { "stop" } else { "tool_calls" };
    let events = [
        json!({"choices": [{"index": 0, "delta": delta}]}),
        json!({"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]}),
        json!({"choices": [], "usage": {"prompt_tokens": body.len() / 4, "completion_tokens": 10}}),
    ];
    stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\n")?;
    for event in events {
        stream.write_all(format!("data: {event}\n\n").as_bytes())?;
    }
    Ok(stream.write_all(b"data: [DONE]\n\n")?)
}

/// The life that sent a request, which its path begins with, and its body.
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
            let life = request.path.and_then(|path| path.split('/').nth(1)).context("no life")?;
            return Ok((life.parse()?, bytes[head..].to_vec()));
        }
    }
}
