//! Puts `depute mcp` on HTTP, which is all that the suite speaks. Messages pass as they are, one request at a time.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{Ipv4Addr, TcpListener, TcpStream},
    path::Path,
    process::{ChildStdin, ChildStdout, Stdio},
    thread,
};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::scratch::{KillOnDrop, Scratch};

struct Pipes {
    input: ChildStdin,
    output: BufReader<ChildStdout>,
}

/// Gives `test` the address of a fresh `depute mcp`, which ends afterwards.
pub(super) fn with_server<T>(binary: &Path, test: impl FnOnce(&str) -> Result<T>) -> Result<T> {
    let scratch = Scratch::new(binary)?;
    // No scenario delegates, so the model is never asked.
    scratch.configure("model = 'ollama/unused'")?;
    let mut server =
        KillOnDrop(scratch.command(binary).arg("mcp").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?);
    let (input, output) = server.0.stdin.take().zip(server.0.stdout.take()).context("it has no pipes")?;
    let mut pipes = Pipes { input, output: BufReader::new(output) };

    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let url = format!("http://{}/mcp", listener.local_addr()?);
    // An exchange that breaks off fails the check that made it.
    thread::spawn(move || listener.incoming().flatten().for_each(|stream| drop(exchange(&stream, &mut pipes))));
    test(&url)
}

fn exchange(mut stream: &TcpStream, pipes: &mut Pipes) -> Result<()> {
    let (status, body) = match posted_message(stream)? {
        None => ("405 Method Not Allowed", String::new()),
        Some(message) => {
            writeln!(pipes.input, "{message}")?;
            match message.get("id") {
                Some(id) => ("200 OK", response_to(id, &mut pipes.output)?),
                None => ("202 Accepted", String::new()),
            }
        }
    };
    let head = format!("content-type: application/json\r\ncontent-length: {}\r\nconnection: close", body.len());
    Ok(write!(stream, "HTTP/1.1 {status}\r\n{head}\r\n\r\n{body}")?)
}

/// `None` for a request without a body, such as the `GET` that asks for a stream.
fn posted_message(stream: &TcpStream) -> Result<Option<Value>> {
    let mut reader = BufReader::new(stream);
    let head: Vec<_> = (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let length_in = |line: &String| line.to_ascii_lowercase().strip_prefix("content-length:")?.trim().parse().ok();
    let Some(length) = head.iter().find_map(length_in).filter(|&length| length > 0) else { return Ok(None) };
    Ok(Some(serde_json::from_reader(reader.take(length))?))
}

fn response_to(id: &Value, output: &mut impl BufRead) -> Result<String> {
    let is_it = |line: &String| serde_json::from_str::<Value>(line).is_ok_and(|message| message["id"] == *id);
    output.lines().map_while(Result::ok).find(is_it).context("the server has ended")
}
