//! Permission modes, as a session's modes.

use agent_client_protocol::v1::schema::{SessionMode, SessionModeState};
use depute::config::PermissionMode;

/// The modes that a session can be in: that of the settings, and the stricter ones.
pub(super) fn offered(ceiling: PermissionMode) -> impl Iterator<Item = PermissionMode> {
    PermissionMode::ALL.iter().copied().filter(move |mode| *mode <= ceiling)
}

/// The modes of a session that has just been opened, and so is in the mode of the settings.
pub(super) fn initial_state(ceiling: PermissionMode) -> SessionModeState {
    SessionModeState::new(ceiling.as_str(), offered(ceiling).map(describe).collect())
}

fn describe(mode: PermissionMode) -> SessionMode {
    let (name, description) = match mode {
        PermissionMode::Plan => ("Plan", "Agents only read."),
        PermissionMode::DontAsk => ("Don't ask", "What would need your approval is refused."),
        PermissionMode::Default => ("Ask", "You are asked about what the settings do not allow outright."),
        PermissionMode::AcceptEdits => ("Accept edits", "Files are written unasked. You are asked about the rest."),
        PermissionMode::BypassPermissions => ("Bypass permissions", "What would need your approval is approved."),
    };
    SessionMode::new(mode.as_str(), name).description(description.to_owned())
}
