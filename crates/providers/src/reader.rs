//! Turns the bytes of a successful response into a reply, within the limits on size.

use depute_llm::{Finish, Reply, Tally, Usage};

use crate::{
    failure::Fault,
    pricing::Service,
    reasoning::{InlineReasoning, Reasoning, after_lone_closing},
    sse::{self, Splitter},
    wire::{Decoder, Draft, Event},
};

/// The most that one streamed reply may take, framing included: about a million tokens.
const MAX_STREAM_BYTES: usize = 256 << 20;

/// One response body in the making.
pub(crate) struct Reader {
    decoder: Box<dyn Decoder>,
    framing: Framing,
    draft: Draft,
    scratch: Vec<u8>,
    bytes: usize,
    reasoning: InlineReasoning,
}

/// How a body is divided into events.
pub(crate) enum Framing {
    Events(Splitter),
    /// A JSON document on each line. It holds the start of a line whose end has not arrived.
    Lines(Vec<u8>),
    /// The server ignored `stream`, and sends one JSON document.
    Whole(Vec<u8>),
}

impl Framing {
    pub(crate) fn events() -> Self {
        Self::Events(Splitter::default())
    }

    pub(crate) fn lines() -> Self {
        Self::Lines(Vec::new())
    }

    pub(crate) fn whole() -> Self {
        Self::Whole(Vec::new())
    }
}

impl Reader {
    pub(crate) fn new(decoder: Box<dyn Decoder>, framing: Framing) -> Self {
        let (draft, reasoning) = Default::default();
        Self { decoder, framing, draft, scratch: Vec::new(), bytes: 0, reasoning }
    }

    /// Takes the next bytes of the body.
    pub(crate) fn feed(&mut self, bytes: &[u8]) -> Result<(), Fault> {
        self.bytes += bytes.len();
        if self.bytes > MAX_STREAM_BYTES {
            return Err(Fault::TooLarge("a reply", MAX_STREAM_BYTES));
        }
        let mut take = |data: &[u8]| {
            let event = Event { data, scratch: &mut self.scratch };
            if self.draft.closed { Ok(()) } else { self.decoder.event(event, &mut self.draft) }
        };
        match &mut self.framing {
            Framing::Events(splitter) => splitter.feed(bytes, take),
            Framing::Lines(line) => bytes.split_inclusive(|&byte| byte == b'\n').try_for_each(|part| {
                line.extend_from_slice(part);
                sse::check_size(line.len())?;
                if part.ends_with(b"\n") {
                    Some(line.trim_ascii()).filter(|data| !data.is_empty()).map_or(Ok(()), &mut take)?;
                    line.clear();
                }
                Ok(())
            }),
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
        self.reasoning.fresh(&self.draft.text)
    }

    /// The bytes of text, reasoning and arguments that have come.
    pub(crate) fn output_bytes(&self) -> usize {
        self.draft.output_bytes()
    }

    pub(crate) fn is_from_ollama(&self) -> bool {
        self.draft.is_from_ollama
    }

    /// What the reply has said of its tier of service.
    pub(crate) fn service(&self) -> Service {
        self.draft.service
    }

    /// What has come of the model's reasoning, apart from the text.
    pub(crate) fn reasoning(&self) -> Reasoning {
        self.draft.reasoning
    }

    /// Notes all that is known of the cost so far.
    pub(crate) fn note(&self, tally: &Tally) {
        let Draft { finish, usage, searches, cost, .. } = self.draft;
        tally.note_output(self.output_bytes() as u64);
        if searches > 0 {
            tally.note_searches(searches.try_into().unwrap_or(u32::MAX));
        }
        match (finish, usage, cost) {
            (None, Some(usage), _) => tally.note_early_usage(usage),
            (Some(_), _, Some(cost)) => tally.note_cost(cost),
            _ => {}
        }
    }

    /// Takes the proper end of the body, and fails unless the reply is whole.
    pub(crate) fn end(&mut self) -> Result<(), Fault> {
        match &self.framing {
            Framing::Events(_) | Framing::Lines(_) if self.draft.closed => {}
            // Some servers leave out the blank line after their last event.
            Framing::Events(_) | Framing::Lines(_) => self.feed(b"\n\n")?,
            Framing::Whole(data) => self.decoder.whole(Event { data, scratch: &mut self.scratch }, &mut self.draft)?,
        }
        if self.draft.finish.is_none() {
            return Err(Fault::Broken("the stream ended before the reply was complete".into()));
        }
        self.decoder.end(&mut self.draft);
        Ok(())
    }

    /// Takes a body that broke off or fell silent, for this reason. That does no harm once the server has said that the
    /// reply is whole: at most its usage is lost.
    pub(crate) fn end_untidily(&mut self, why: String) -> Result<(), Fault> {
        let was_whole = self.draft.finish.is_some();
        match self.end() {
            Err(Fault::Broken(_)) if was_whole => {
                self.decoder.end(&mut self.draft);
                Ok(())
            }
            Err(Fault::Broken(_)) => Err(Fault::Broken(why)),
            ended => ended,
        }
    }

    /// What the attempt cost, if the server got as far as its final count.
    pub(crate) fn final_usage(&self) -> Option<Usage> {
        self.draft.finish.and(self.draft.usage)
    }

    /// The reply, after [`end`](Self::end). `show` is given the visible text that is still fresh.
    pub(crate) fn into_reply(mut self, is_opened_by_template: impl FnOnce() -> bool, show: impl FnOnce(&str)) -> Reply {
        let was_cut = self.draft.finish == Some(Finish::Cut);
        let has_calls = self.draft.has_calls();
        let unshown = self.reasoning.finish(&mut self.draft.text, was_cut).len();
        if let Some(start) = after_lone_closing(&self.draft.text, has_calls)
            && !self.reasoning.was_found()
            && is_opened_by_template()
        {
            self.draft.text.drain(..start);
        }
        let shown = self.draft.text.len().saturating_sub(unshown);
        self.draft.append_notes();
        show(&self.draft.text[shown..]);
        self.draft.into_reply()
    }
}

#[cfg(test)]
mod tests {
    use depute_llm::{History, ModelRef, Preamble, Request};
    use proptest::{prelude::*, sample::Index, test_runner::RngSeed};

    use super::*;
    use crate::{
        lessons::Lessons,
        wire::{AdaptedRequest, Anthropic, Chat, Gemini, Responses, Wire},
    };

    /// The first three were recorded from llama.cpp. The rest follow the vendors' types.
    const STREAMS: [(&dyn Wire, &str); 7] = [
        (&Chat::Plain, include_str!("../tests/streams/llama-cpp-chat.sse")),
        (&Anthropic::Api, include_str!("../tests/streams/llama-cpp-messages.sse")),
        (&Responses, include_str!("../tests/streams/llama-cpp-responses.sse")),
        (&Chat::Plain, include_str!("../tests/streams/search-chat.sse")),
        (&Anthropic::Api, include_str!("../tests/streams/search-messages.sse")),
        (&Responses, include_str!("../tests/streams/search-responses.sse")),
        (&Gemini::Api, include_str!("../tests/streams/search-gemini.sse")),
    ];

    fn reader(wire: &dyn Wire) -> Reader {
        let model = ModelRef { provider: "p".into(), model: "m".into() };
        let (preamble, history, tally) = (Preamble::default(), History::default(), Tally::default());
        let request = &Request::new(&model, &preamble, &history, 1, &tally);
        Reader::new(wire.decoder(AdaptedRequest { request, lessons: &Lessons::default() }), Framing::events())
    }

    fn read<'a>(wire: &dyn Wire, parts: impl IntoIterator<Item = &'a [u8]>) -> Result<Reply, Fault> {
        let mut reader = reader(wire);
        parts.into_iter().try_for_each(|part| reader.feed(part))?;
        reader.end()?;
        Ok(reader.into_reply(|| false, |_| {}))
    }

    #[test]
    fn recordings_of_llama_cpp_give_the_call_and_its_usage() {
        for (wire, stream) in &STREAMS[..3] {
            let reply = read(*wire, [stream.as_bytes()]).unwrap();
            let calls: Vec<_> = reply.calls.iter().map(|call| (&*call.name, &*call.arguments)).collect();
            assert_eq!(calls, [("read_file", r#"{"path": "notes.txt"}"#)]);
            assert_eq!(reply.usage.map(|usage| (usage.input_tokens, usage.output_tokens)), Some((228, 33)));
        }
    }

    #[test]
    fn an_event_or_a_stream_past_its_limit_is_refused() {
        let endless_line = std::iter::repeat(&[b'x'; 1 << 16][..]);
        assert!(matches!(read(&Chat::Plain, endless_line), Err(Fault::TooLarge("an event", _))));
        let mut reader = Reader { bytes: MAX_STREAM_BYTES - 1, ..reader(&Chat::Plain) };
        assert!(reader.feed(b"\n").is_ok());
        assert!(matches!(reader.feed(b"\n"), Err(Fault::TooLarge("a reply", _))));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn any_split_of_a_stream_gives_the_same_reply(
            which in 0..STREAMS.len(),
            ending in prop::sample::select(&["\n", "\r\n", "\r"][..]),
            cuts in prop::collection::vec(any::<Index>(), 0..200),
        ) {
            let (wire, stream) = STREAMS[which];
            let bytes = format!("\u{feff}{}", stream.replace('\n', ending)).into_bytes();
            let mut cuts: Vec<_> = cuts.iter().map(|cut| cut.index(bytes.len())).chain([0, bytes.len()]).collect();
            cuts.sort_unstable();
            let split = read(wire, cuts.windows(2).map(|cut| &bytes[cut[0]..cut[1]])).unwrap();
            prop_assert_eq!(format!("{split:?}"), format!("{:?}", read(wire, [stream.as_bytes()]).unwrap()));
        }

        #[test]
        fn the_start_of_a_stream_gives_the_whole_reply_or_none(which in 0..STREAMS.len(), cut: Index) {
            let (wire, stream) = STREAMS[which];
            let whole = read(wire, [stream.as_bytes()]).unwrap();
            if let Ok(reply) = read(wire, [&stream.as_bytes()[..cut.index(stream.len())]]) {
                prop_assert_eq!((reply.text, reply.calls), (whole.text, whole.calls));
            }
        }
    }
}
