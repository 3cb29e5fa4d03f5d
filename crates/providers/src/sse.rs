//! Splits a stream of server-sent events, however its bytes arrive, into the events' data.

use std::mem;

use crate::failure::Fault;

/// The most that one event, or one reply that is not streamed, may take.
pub(crate) const MAX_EVENT_BYTES: usize = 16 << 20;

/// The state between two reads. Its buffers are reused, so an event costs no allocation.
#[derive(Default)]
pub(crate) struct Splitter {
    /// The start of a line whose end has not arrived.
    partial: Vec<u8>,
    /// The last read ended in a CR, so an LF that comes next ends no line.
    after_cr: bool,
    event: Event,
}

#[derive(Default)]
struct Event {
    data: Vec<u8>,
    is_error: bool,
}

impl Splitter {
    /// Passes on the data of each event that `bytes` completes. An event of type `error` ends the stream.
    pub(crate) fn feed(
        &mut self,
        bytes: &[u8],
        mut on_data: impl FnMut(&[u8]) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let mut start = 0;
        for end in memchr::memchr2_iter(b'\n', b'\r', bytes) {
            let line = &bytes[mem::replace(&mut start, end + 1)..end];
            let after_cr = if end == 0 { self.after_cr } else { bytes[end - 1] == b'\r' };
            if after_cr && bytes[end] == b'\n' {
                continue;
            }
            if self.partial.is_empty() {
                self.event.line(line, &mut on_data)?;
            } else {
                self.partial.extend_from_slice(line);
                self.event.line(&self.partial, &mut on_data)?;
                self.partial.clear();
            }
        }
        self.partial.extend_from_slice(&bytes[start..]);
        self.after_cr = bytes.last().map_or(self.after_cr, |&last| last == b'\r');
        check_size(self.partial.len() + self.event.data.len())
    }
}

impl Event {
    fn line(&mut self, line: &[u8], on_data: &mut impl FnMut(&[u8]) -> Result<(), Fault>) -> Result<(), Fault> {
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
        if let Some(data) = line.strip_prefix(b"data:") {
            self.push(data);
        } else if line.is_empty() {
            check_size(self.data.len())?;
            match self.data.trim_ascii() {
                data if self.is_error => return Err(Fault::reported(data)),
                [] => {}
                data => on_data(data)?,
            }
            self.data.clear();
        } else if let Some(name) = line.strip_prefix(b"event:") {
            self.is_error = name.trim_ascii() == b"error";
        } else if let Some(data) = line.strip_prefix(b"error:") {
            // Older llama.cpp servers report a failure in a field of its own.
            self.is_error = true;
            self.push(data);
        }
        Ok(())
    }

    fn push(&mut self, data: &[u8]) {
        self.data.extend_from_slice(data.strip_prefix(b" ").unwrap_or(data));
        self.data.push(b'\n');
    }
}

pub(crate) fn check_size(bytes: usize) -> Result<(), Fault> {
    if bytes > MAX_EVENT_BYTES { Err(Fault::TooLarge("an event", MAX_EVENT_BYTES)) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_are_the_same_with_any_line_ending_and_any_read_size() {
        let stream =
            "\u{feff}data: one\n\n: comment\n\nevent: x\nid: 1\ndata:two\ndata:  lines\n\ndata:\n\ndata: unfinished\n";
        for ending in ["\n", "\r\n", "\r"] {
            let stream = stream.replace('\n', ending);
            for size in 1..=stream.len() {
                let (mut splitter, mut events) = (Splitter::default(), Vec::new());
                for part in stream.as_bytes().chunks(size) {
                    let on_data = |data: &[u8]| {
                        events.push(String::from_utf8_lossy(data).into_owned());
                        Ok(())
                    };
                    splitter.feed(part, on_data).unwrap();
                }
                assert_eq!(events, ["one", "two\n lines"], "{ending:?} in reads of {size}");
            }
        }
    }
}
