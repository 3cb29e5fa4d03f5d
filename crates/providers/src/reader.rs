//! Turns the bytes of a successful response into a reply, within the limits on size.

use depute_llm::{Reply, Usage};

use crate::{
    failure::Fault,
    sse::{self, Splitter},
    wire::{Decoder, Draft},
};

/// The most that one streamed reply may take, framing included: about a million tokens.
const MAX_STREAM_BYTES: usize = 256 << 20;

/// One response body in the making.
pub(crate) struct Reader {
    decoder: Box<dyn Decoder>,
    framing: Framing,
    draft: Draft,
    bytes: usize,
    /// How much of the text has been handed out.
    shown: usize,
}

enum Framing {
    Events(Splitter),
    /// The server ignored `stream`, and sends one JSON document.
    Whole(Vec<u8>),
}

impl Reader {
    pub(crate) fn new(decoder: Box<dyn Decoder>, streamed: bool) -> Self {
        let framing = if streamed { Framing::Events(Splitter::default()) } else { Framing::Whole(Vec::new()) };
        Self { decoder, framing, draft: Draft::default(), bytes: 0, shown: 0 }
    }

    /// Takes the next bytes of the body.
    pub(crate) fn feed(&mut self, bytes: &[u8]) -> Result<(), Fault> {
        self.bytes += bytes.len();
        if self.bytes > MAX_STREAM_BYTES {
            return Err(Fault::TooLarge("a reply", MAX_STREAM_BYTES));
        }
        match &mut self.framing {
            Framing::Events(splitter) => splitter
                .feed(bytes, |data| if self.draft.closed { Ok(()) } else { self.decoder.event(data, &mut self.draft) }),
            Framing::Whole(body) => {
                body.extend_from_slice(bytes);
                sse::check_size(body.len())
            }
        }
    }

    /// Whether the stream's last event has come.
    pub(crate) fn is_closed(&self) -> bool {
        self.draft.closed
    }

    /// The visible text that has come since the last call.
    pub(crate) fn fresh_text(&mut self) -> &str {
        &self.draft.text[std::mem::replace(&mut self.shown, self.draft.text.len())..]
    }

    /// Takes the proper end of the body, and fails unless the reply is whole.
    pub(crate) fn end(&mut self) -> Result<(), Fault> {
        match &self.framing {
            Framing::Events(_) if self.draft.closed => {}
            // Some servers leave out the blank line after their last event.
            Framing::Events(_) => self.feed(b"\n\n")?,
            Framing::Whole(body) => self.decoder.whole(body, &mut self.draft)?,
        }
        if self.draft.finish.is_none() {
            return Err(Fault::Broken("the stream ended before the reply was complete".into()));
        }
        self.decoder.end(&mut self.draft);
        self.draft.append_sources();
        Ok(())
    }

    /// What the attempt cost, if the server got as far as its final count.
    pub(crate) fn final_usage(&self) -> Option<Usage> {
        self.draft.finish.and(self.draft.usage)
    }

    /// The reply, after [`end`](Self::end).
    pub(crate) fn into_reply(self) -> Reply {
        self.draft.into_reply()
    }
}
