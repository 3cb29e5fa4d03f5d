//! Results that were cut to fit the window, and the tool that reads on in them.

use std::{collections::VecDeque, sync::Arc};

use depute_llm::{
    History, ToolCall,
    sizing::{self, fair_share},
};
use serde::Deserialize;

use crate::targets::{READ_ON_TOOL_NAME, arguments_of};

/// How many cut results are kept whole, so that a long thread's memory does not grow with them.
const KEPT: usize = 128;
const LEAST_PIECE_BYTES: usize = 1024;

/// How much of the newest results stays.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cut {
    /// The bytes of their texts together.
    pub bytes: usize,
    /// How many of their attachments, counted from the first.
    pub attachments: usize,
    /// If the reply that they answer is too long as well: the bytes of its text that stay. It then also loses its
    /// reasoning and its long arguments.
    pub reply_bytes: Option<usize>,
}

/// The whole texts of the latest results that were cut.
#[derive(Clone, Debug, Default)]
pub(crate) struct Cuts(VecDeque<CutResult>);

#[derive(Clone, Debug)]
struct CutResult {
    call_id: String,
    text: Arc<str>,
    /// As much as was first shown, which is known to fit.
    piece_bytes: usize,
}

impl Cuts {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Cuts the newest results in `history`, and keeps their whole texts for the agent to read on in.
    pub(super) fn cut(&mut self, history: &mut History, cut: Cut) {
        if let Some(bytes) = cut.reply_bytes {
            history.shorten_last_reply(bytes);
        }
        let share = fair_share(history.newest_results().iter().map(|result| result.content.len()), cut.bytes);
        let mut attachments_left = cut.attachments;
        history.rewrite_newest_results(|result| {
            if result.content.len() > share {
                // If it has been cut before, the history has only a piece of it.
                let place = self.0.iter().position(|whole| whole.call_id == result.call_id);
                let earlier = place.and_then(|index| self.0.remove(index));
                let text = earlier.map_or_else(|| result.content.clone(), |whole| whole.text);
                let whole =
                    CutResult { call_id: result.call_id.clone(), text, piece_bytes: share.max(LEAST_PIECE_BYTES) };
                result.content = whole.piece(0, share).into();
                self.0.push_back(whole);
            }
            if result.attachments.len() > attachments_left {
                result.attachments.truncate(attachments_left);
                let note = "[An image or a document is left out: it does not fit your context window.]";
                result.content = format!("{}\n{note}", result.content).into();
            }
            attachments_left -= result.attachments.len();
        });
        self.0.drain(..self.0.len().saturating_sub(KEPT));
    }

    /// Serves a call of [`READ_ON_TOOL_NAME`].
    pub(crate) fn read_on(&self, call: &ToolCall) -> Result<String, String> {
        #[derive(Deserialize)]
        struct Arguments {
            call_id: String,
            offset: usize,
        }
        let Arguments { call_id, offset } = arguments_of(call)?;
        let whole = self.0.iter().find(|whole| whole.call_id == call_id);
        let whole =
            whole.ok_or("No cut result with that `call_id` is kept. Make the call again, for a smaller part.")?;
        if offset >= whole.text.len() {
            return Err(format!("That result has only {} bytes.", whole.text.len()));
        }
        Ok(whole.piece(offset, whole.piece_bytes))
    }
}

impl CutResult {
    /// At most `bytes` from `offset` on, and how to get the rest.
    fn piece(&self, offset: usize, bytes: usize) -> String {
        let (piece, end) = sizing::piece(&self.text, offset, bytes);
        if end == self.text.len() {
            return piece.to_owned();
        }
        format!(
            "{piece}\n[Cut to fit your context window, of {} bytes. For more, call {READ_ON_TOOL_NAME} with call_id \
             \"{}\" and offset {end}.]",
            self.text.len(),
            self.call_id,
        )
    }
}
