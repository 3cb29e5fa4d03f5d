//! Keeps the start and the end of a command's output.

use std::collections::VecDeque;

use bstr::ByteVec;
use tokio::io::{AsyncRead, AsyncReadExt};

const HEAD: usize = 8 << 10;
/// Larger, because that is where builds and tests say what went wrong.
const TAIL: usize = 24 << 10;

#[derive(Debug, Default)]
pub(super) struct Output {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    left_out: u64,
}

impl Output {
    /// Reads a pipe to its end. What was read stays if the future is dropped.
    pub(super) async fn read(&mut self, pipe: Option<impl AsyncRead + Unpin>) {
        let Some(mut pipe) = pipe else { return };
        let mut buffer = vec![0; TAIL];
        while let Ok(length @ 1..) = pipe.read(&mut buffer).await {
            let (head, tail) = buffer[..length].split_at(length.min(HEAD - self.head.len()));
            self.head.extend(head);
            self.tail.extend(tail);
            let excess = self.tail.len().saturating_sub(TAIL);
            self.tail.drain(..excess);
            self.left_out += excess as u64;
        }
    }

    pub(super) fn into_text(self) -> String {
        let Self { mut head, tail, left_out } = self;
        if left_out > 0 {
            head.push_str(format!("\n[{left_out} bytes left out. To see them, filter the output or save it.]\n"));
        }
        head.extend(tail);
        head.into_string_lossy()
    }
}
