//! `read_file`.

use std::{
    fmt::Write,
    io::{self, BufRead, BufReader, ErrorKind, Read},
};

use bstr::{ByteSlice, ByteVec};
use depute_llm::{ToolContext, ToolSpec, group};
use serde::Deserialize;
use serde_json::json;

use super::{
    READ, cannot,
    permit::{self, Opened},
    seen::Seen,
    text::BOM,
};
use crate::{MAX_OUTPUT_BYTES, access::FileAccess, blocking::blocking};

const NOT_UTF8: &str = "\n[Bytes that are not UTF-8 are shown as \u{fffd}. To keep them, change only the text between \
                        them, with `edit_file`.]";

pub(crate) fn spec() -> ToolSpec {
    let integer = json!({"type": "integer"});
    let properties = json!({"path": {"type": "string"}, "offset": integer, "limit": integer, "skip": integer});
    let parameters = json!({"type": "object", "properties": properties, "required": ["path"]});
    let description = "Reads a text file, or `limit` lines from line `offset` (from 1), less the first `skip` bytes.";
    ToolSpec::new(READ, description, &parameters).read_only().in_group(group::READ)
}

#[derive(Debug, Deserialize)]
pub(crate) struct Arguments {
    path: String,
    offset: Option<usize>,
    limit: Option<usize>,
    skip: Option<u64>,
}

/// The part of a file that a call asks for.
#[derive(Clone, Copy)]
struct Window {
    first_line: usize,
    lines: Option<usize>,
    skip: u64,
}

pub(crate) async fn run(access: &FileAccess, arguments: Arguments, context: &ToolContext) -> Result<String, String> {
    let Arguments { path, offset, limit, skip } = arguments;
    let lines = limit.filter(|&limit| limit > 0);
    let window = Window { first_line: offset.unwrap_or(1).max(1), lines, skip: skip.unwrap_or(0) };
    let seen = context.state::<Seen>();
    let read = async {
        let Opened { path: real, metadata, length, content: file } = permit::open(access, &path)?;
        // Handing a small read to another thread would cost several times the read.
        let text = if length <= MAX_OUTPUT_BYTES as u64 {
            window.read(file, length, &|| false)
        } else {
            blocking(move |cancel| window.read(file, length, &|| cancel.is_cancelled())).await
        };
        seen.record(real, &metadata);
        text
    };
    let result = read.await;
    if result.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound)
        && let Ok(missing) = access.folder.resolve(&path)
    {
        seen.forget(&missing.real);
    }
    result.map_err(cannot("read", &path))
}

impl Window {
    fn read(self, file: impl Read, length: u64, cancelled: &dyn Fn() -> bool) -> io::Result<String> {
        // Stopping at the known length saves the read that would find the end.
        let file = file.take(length);
        if self.first_line == 1 && self.skip == 0 {
            return self.page(file, length);
        }
        let mut file = BufReader::new(file);
        for passed in 0..self.first_line - 1 {
            if file.skip_until(b'\n')? == 0 || cancelled() {
                return Err(io::Error::other(format!("it has only {passed} lines")));
            }
        }
        io::copy(&mut file.by_ref().take(self.skip), &mut io::sink())?;
        self.page(file, length)
    }

    /// Reads as much as may be shown, and says how to go on if there is more.
    fn page(self, file: impl Read, length: u64) -> io::Result<String> {
        let most = length.min(MAX_OUTPUT_BYTES as u64 + 1);
        let mut bytes = Vec::with_capacity(most as usize);
        file.take(most).read_to_end(&mut bytes)?;
        if bytes.find_byte(0).is_some() {
            return Err(io::Error::other(format!("it is binary, or not UTF-8 ({length} bytes)")));
        }
        let end = self.end_of_page(&bytes);
        let rest = (end < bytes.len()).then(|| match bytes[..end].find_iter("\n").count() {
            0 => format!("offset {} and skip {}", self.first_line, self.skip + end as u64),
            lines => format!("offset {}", self.first_line + lines),
        });
        bytes.truncate(end);
        if bytes.starts_with(BOM) {
            bytes.drain(..BOM.len());
        }
        let mut text =
            String::from_utf8(bytes).unwrap_or_else(|error| error.into_bytes().into_string_lossy() + NOT_UTF8);
        if let Some(rest) = rest {
            let _ = write!(text, "\n[The file has {length} bytes. For more, read it with {rest}.]");
        }
        Ok(text)
    }

    /// A page ends with a line if it can, and else with a character.
    fn end_of_page(self, bytes: &[u8]) -> usize {
        let room = &bytes[..bytes.len().min(MAX_OUTPUT_BYTES)];
        match self.lines.and_then(|lines| room.find_iter("\n").nth(lines - 1)) {
            Some(newline) => newline + 1,
            None if room.len() == bytes.len() => room.len(),
            None => match room.rfind_byte(b'\n') {
                Some(newline) => newline + 1,
                None => bytes.len() - bstr::decode_last_utf8(bytes).1,
            },
        }
    }
}
