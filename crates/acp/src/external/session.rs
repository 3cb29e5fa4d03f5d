//! Opens an external agent's session, or takes its last one up again, and puts it in the right mode.

use std::path::Path;

use agent_client_protocol::{
    Agent, Error, ErrorCode, is_incoming_transport_closed,
    schema::ProtocolVersion,
    v1::{
        ConnectionTo,
        schema::{
            AgentCapabilities, BlobResourceContents, ContentBlock, EmbeddedResource, EmbeddedResourceResource,
            ImageContent, InitializeRequest, LoadSessionRequest, Meta, NewSessionRequest, PromptCapabilities,
            ResumeSessionRequest, SessionConfigValueId, SessionId, SetSessionConfigOptionRequest,
            SetSessionModeRequest,
        },
    },
};
use depute::{llm::Attachment, subagent::WorkerTask};

use super::modes::{Modes, Wish};
use crate::wire::identity;

pub(super) const HUNG_UP: &str = "ended before it had answered";

/// A session that is ready for its prompt.
pub(super) struct Session {
    pub(super) id: SessionId,
    pub(super) is_new: bool,
    pub(super) prompt: Vec<ContentBlock>,
}

/// The error says what the agent did, to follow its name.
pub(super) async fn open(
    agent: &ConnectionTo<Agent>,
    task: &WorkerTask,
    folder: &Path,
    mode: &Wish,
    meta: Option<Meta>,
) -> Result<Session, String> {
    // The default capabilities offer neither files nor terminals.
    let hello = InitializeRequest::new(ProtocolVersion::V1).client_info(identity());
    let greeting = agent.send_request(hello).block_task().await.map_err(explain)?;
    if greeting.protocol_version != ProtocolVersion::V1 {
        return Err(format!("speaks version {} of ACP, and Depute speaks version 1", greeting.protocol_version));
    }
    let can = &greeting.agent_capabilities;

    if let Some(earlier) = &task.continuation {
        let id = SessionId::new(earlier.session.clone());
        match take_up(agent, can, &id, folder, meta.clone()).await {
            Ok(modes) => {
                set_mode(agent, &id, &modes, mode).await?;
                let prompt = blocks(earlier.prompt.text(), earlier.prompt.attachments(), &can.prompt_capabilities)?;
                return Ok(Session { id, is_new: false, prompt });
            }
            Err(why) if earlier.is_required => {
                return Err(format!(
                    "was interrupted and may have done a part of its task, and its session cannot be continued (it \
                     {why}); `depute resume --retry` starts it again"
                ));
            }
            // A new session is told all that was said.
            Err(_) => {}
        }
    }
    let prompt = blocks(&task.prompt, &task.attachments, &can.prompt_capabilities)?;
    let opened = agent.send_request(NewSessionRequest::new(folder).meta(meta)).block_task().await.map_err(explain)?;
    set_mode(agent, &opened.session_id, &Modes::new(opened.modes, opened.config_options), mode).await?;
    Ok(Session { id: opened.session_id, is_new: true, prompt })
}

/// To load a session also replays it, so to resume it is better where the agent can.
async fn take_up(
    agent: &ConnectionTo<Agent>,
    can: &AgentCapabilities,
    id: &SessionId,
    folder: &Path,
    meta: Option<Meta>,
) -> Result<Modes, String> {
    if can.session_capabilities.resume.is_some() {
        let resumed = agent.send_request(ResumeSessionRequest::new(id.clone(), folder).meta(meta)).block_task().await;
        resumed.map(|session| Modes::new(session.modes, session.config_options)).map_err(explain)
    } else if can.load_session {
        let loaded = agent.send_request(LoadSessionRequest::new(id.clone(), folder).meta(meta)).block_task().await;
        loaded.map(|session| Modes::new(session.modes, session.config_options)).map_err(explain)
    } else {
        Err("keeps no sessions".into())
    }
}

async fn set_mode(agent: &ConnectionTo<Agent>, id: &SessionId, modes: &Modes, wish: &Wish) -> Result<(), String> {
    let Some(mode) = modes.pick(wish)?.map(str::to_owned) else { return Ok(()) };
    let setting = match modes.option.clone() {
        Some(option) => {
            let request = SetSessionConfigOptionRequest::new(id.clone(), option, SessionConfigValueId::new(mode));
            agent.send_request(request).block_task().await.map(drop)
        }
        None => agent.send_request(SetSessionModeRequest::new(id.clone(), mode)).block_task().await.map(drop),
    };
    setting.map_err(explain)
}

/// It fails where the agent would answer without having seen an attachment.
fn blocks(text: &str, attachments: &[Attachment], can: &PromptCapabilities) -> Result<Vec<ContentBlock>, String> {
    let block = |(index, attachment): (usize, &Attachment)| {
        let (data, media_type) = (attachment.to_base64(), attachment.media_type());
        match media_type.starts_with("image/") {
            true if can.image => Ok(ContentBlock::Image(ImageContent::new(data, media_type))),
            false if can.embedded_context => {
                let blob = BlobResourceContents::new(data, format!("attachment:{index}")).mime_type(media_type);
                Ok(ContentBlock::Resource(EmbeddedResource::new(EmbeddedResourceResource::BlobResourceContents(blob))))
            }
            _ => Err(format!("cannot be given an attachment of the type {media_type}")),
        }
    };
    [Ok(text.into())].into_iter().chain(attachments.iter().enumerate().map(block)).collect()
}

pub(super) fn explain(error: Error) -> String {
    match error.code {
        _ if is_incoming_transport_closed(&error) => HUNG_UP.to_owned(),
        ErrorCode::AUTH_REQUIRED => "is not signed in: run it yourself once, or give it a key in its `env`".to_owned(),
        _ => format!("failed: {:.2000}", error.to_string()),
    }
}
