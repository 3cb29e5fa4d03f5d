//! The ways in which an external agent fails to take its turn.

use agent_client_protocol::{Error, ErrorCode, is_incoming_transport_closed, schema::ProtocolVersion};

/// What an agent's program did in place of ending its turn. Each message is worded to follow the program's name.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum Failure {
    #[error("ended before it had answered")]
    Disconnected,
    #[error("is not signed in: run it yourself once, or give it a key in its `env`")]
    NotSignedIn,
    /// It answered a request with this error, or with something that cannot be read.
    #[error("failed: {0:.2000}")]
    Protocol(String),
    #[error("speaks version {0} of ACP, and Depute speaks version 1")]
    OtherVersion(ProtocolVersion),
    #[error("opened no ACP session in {seconds} seconds")]
    StartTimeout { seconds: u64 },
    #[error("ended its turn without a `stopReason`")]
    NoStopReason,
    #[error("keeps no sessions")]
    KeepsNoSessions,
    #[error(
        "was interrupted and may have done a part of its task, and its session cannot be continued (it {0}); \
         `depute resume --retry` starts it again"
    )]
    CannotContinue(Box<Failure>),
    #[error("has no mode `{wanted}`, only: [{available:.400}]")]
    NoSuchMode { wanted: String, available: String },
    #[error(
        "may only read, but the sandbox is off and it has no mode for that; set `read_mode` to one of: \
         [{available:.400}]"
    )]
    NoReadingMode { available: String },
    #[error("cannot be given an attachment of the type {0}")]
    UnsupportedAttachment(String),
    #[error("was stopped before its prompt")]
    StoppedEarly,
    /// The run would not let the turn begin, for this reason.
    #[error("was not given its prompt: {0}")]
    NotPrompted(String),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        if is_incoming_transport_closed(&error) {
            Self::Disconnected
        } else if error.code == ErrorCode::AUTH_REQUIRED {
            Self::NotSignedIn
        } else {
            Self::Protocol(error.to_string())
        }
    }
}
