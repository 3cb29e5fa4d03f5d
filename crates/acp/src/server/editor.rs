//! The client, as one session addresses it.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    sync::atomic::{AtomicU64, Ordering},
};

use agent_client_protocol::{
    Client,
    v1::{
        ConnectionTo, SentRequest,
        schema::{
            ContentChunk, MessageId, Notice, NoticeSeverity, PermissionOption, RequestPermissionRequest,
            RequestPermissionResponse, SessionId, SessionNotification, SessionUpdate, ToolCallId, ToolCallUpdate,
            ToolCallUpdateFields,
        },
    },
};
use depute::RunId;
use parking_lot::Mutex;

/// Sends one session's updates and permission requests to the client.
pub(super) struct Editor {
    session: SessionId,
    cwd: PathBuf,
    client: ConnectionTo<Client>,
    shows_notices: bool,
    warned: Mutex<HashSet<String>>,
    /// A client keeps what it has shown when it resumes a session, so no id of an earlier process may come again.
    id_prefix: RunId,
    ids: AtomicU64,
}

impl Editor {
    pub(super) fn new(session: SessionId, cwd: PathBuf, client: ConnectionTo<Client>, shows_notices: bool) -> Self {
        Self {
            session,
            cwd,
            client,
            shows_notices,
            warned: Mutex::default(),
            id_prefix: RunId::random(),
            ids: AtomicU64::new(1),
        }
    }

    pub(super) fn session(&self) -> &SessionId {
        &self.session
    }

    /// The workspace as the client spells it, and so as its links and our diffs do.
    pub(super) fn cwd(&self) -> &Path {
        &self.cwd
    }

    /// An id for a message or a tool call. The ids that models and agents give recur within a session.
    pub(super) fn fresh_id(&self) -> String {
        format!("{}-{}", self.id_prefix, self.ids.fetch_add(1, Ordering::Relaxed))
    }

    /// A failure is ignored: it comes only once the connection has ended, and that ends the session too.
    pub(super) fn send(&self, update: SessionUpdate) {
        let _ = self.client.send_notification(SessionNotification::new(self.session.clone(), update));
    }

    pub(super) fn update_call(&self, call: &ToolCallId, fields: ToolCallUpdateFields) {
        self.send(SessionUpdate::ToolCallUpdate(ToolCallUpdate::new(call.clone(), fields)));
    }

    /// Adds to a message that is being streamed.
    pub(super) fn append(&self, message: MessageId, text: String) {
        self.send(SessionUpdate::AgentMessageChunk(ContentChunk::new(text.into()).message_id(message)));
    }

    /// Sends a whole message.
    pub(super) fn say(&self, text: impl Into<String>) {
        self.append(MessageId::new(self.fresh_id()), text.into());
    }

    /// Sends what the person said earlier.
    pub(super) fn quote_user(&self, text: &str) {
        let chunk = ContentChunk::new(text.to_owned().into()).message_id(MessageId::new(self.fresh_id()));
        self.send(SessionUpdate::UserMessageChunk(chunk));
    }

    pub(super) fn warn(&self, warning: String) {
        if self.shows_notices {
            self.send(SessionUpdate::Notice(Notice::new(NoticeSeverity::Warning, warning)));
        } else {
            self.say(format!("\n\n> Warning: {warning}\n\n"));
        }
    }

    /// Warns once in the session, of something that would otherwise be said at every prompt.
    pub(super) fn warn_once(&self, warning: String) {
        if self.warned.lock().insert(warning.clone()) {
            self.warn(warning);
        }
    }

    /// Dropping the request withdraws it.
    pub(super) fn ask(
        &self,
        call: ToolCallUpdate,
        options: Vec<PermissionOption>,
    ) -> SentRequest<RequestPermissionResponse> {
        self.client.send_request(RequestPermissionRequest::new(self.session.clone(), call, options))
    }
}
