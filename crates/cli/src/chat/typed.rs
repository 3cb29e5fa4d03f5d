//! What a wait at the chat's prompt can end with.

use crate::signals::Signal;

pub(super) enum Typed {
    Line(String),
    Signal(Signal),
    End,
}
