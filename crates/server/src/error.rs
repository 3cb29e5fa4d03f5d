//! Why the server could not start, or could not do what it was asked.

use depute::{
    Tenant,
    config::ConfigError,
    subagent::{AgentError, JournalError},
};
use depute_cluster::ClusterError;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    /// The operator has to change something before the server can start.
    #[error("{0}")]
    Setup(String),
    /// The caller has to change its request.
    #[error("{0}")]
    Invalid(String),
    /// The request is sound, and cannot be served as things stand.
    #[error("{0}")]
    NotNow(String),
    /// No task of this tenant has the id.
    #[error("no task has the id `{0:.64}`")]
    NoTask(String),
    /// A stored task's tenant is not in this process's settings.
    #[error("the settings have no tenant `{0}`")]
    NoTenant(Tenant),
    /// A run stopped, and the journal does not have its ending.
    #[error("the run could not be recorded: {0}")]
    Unrecorded(String),
    #[error(transparent)]
    Host(Box<depute::Error>),
    /// The journal, or the table of tasks.
    #[error(transparent)]
    Storage(#[from] JournalError),
    #[error(transparent)]
    Cluster(#[from] ClusterError),
}

impl Error {
    /// Whether a task that meets it should be tried again, and not fail. A full disk, say, is no fault of the task's.
    pub(crate) fn may_pass(&self) -> bool {
        match self {
            Self::Storage(error) => !matches!(error, JournalError::Damaged(_)),
            Self::NoTenant(_) | Self::Unrecorded(_) | Self::Cluster(ClusterError::Temporal(_)) => true,
            _ => false,
        }
    }

    /// The message for the tenant whose task this has failed, before it is [redacted](crate::redaction::Redactor).
    pub(crate) fn task_message(&self) -> String {
        match self {
            // The error names a folder that the settings no longer have, and that so could not be redacted.
            Self::Host(error) if matches!(**error, depute::Error::OtherWorkspace { .. }) => {
                "this task belongs to a workspace that the tenant no longer has".into()
            }
            other => other.to_string(),
        }
    }

    /// What a caller is told of a failure that is not its own. The cause may name the server's files or hosts, so it
    /// goes to the log.
    pub(crate) fn log_and_conceal(&self) -> &'static str {
        tracing::error!("a request failed: {self}");
        "the server could not answer, and has logged why; the same request can be sent again"
    }
}

impl From<depute::Error> for Error {
    fn from(error: depute::Error) -> Self {
        match error {
            depute::Error::Agent(AgentError::Journal(error)) => Self::Storage(error),
            other => Self::Host(other.into()),
        }
    }
}

impl From<AgentError> for Error {
    fn from(error: AgentError) -> Self {
        depute::Error::from(error).into()
    }
}

impl From<ConfigError> for Error {
    fn from(error: ConfigError) -> Self {
        Self::Setup(error.to_string())
    }
}
