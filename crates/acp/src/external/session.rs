//! Opens an external agent's session, or takes its last one up again, and puts it in the right mode.

use std::path::Path;

use agent_client_protocol::{
    Agent,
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

use super::{
    failure::Failure,
    modes::{Modes, WantedMode},
};
use crate::wire::identity;

/// A session that is ready for its prompt.
pub(super) struct Session {
    pub(super) id: SessionId,
    pub(super) is_new: bool,
    pub(super) prompt: Vec<ContentBlock>,
}

/// Greets the agent, and continues the task's earlier session if it has one. Otherwise it opens a new one.
pub(super) async fn open(
    agent: &ConnectionTo<Agent>,
    task: &WorkerTask,
    folder: &Path,
    mode: &WantedMode,
    meta: Option<Meta>,
) -> Result<Session, Failure> {
    // The default capabilities offer neither files nor terminals.
    let hello = InitializeRequest::new(ProtocolVersion::V1).client_info(identity());
    let greeting = agent.send_request(hello).block_task().await?;
    if greeting.protocol_version != ProtocolVersion::V1 {
        return Err(Failure::OtherVersion(greeting.protocol_version));
    }
    let capabilities = &greeting.agent_capabilities;

    if let Some(earlier) = &task.continuation {
        let id = SessionId::new(earlier.session.clone());
        match reopen(agent, capabilities, &id, folder, meta.clone()).await {
            Ok(modes) => {
                set_mode(agent, &id, &modes, mode).await?;
                let prompt = prompt_blocks(
                    earlier.prompt.text(),
                    earlier.prompt.attachments(),
                    &capabilities.prompt_capabilities,
                )?;
                return Ok(Session { id, is_new: false, prompt });
            }
            Err(why) if earlier.is_required => return Err(Failure::CannotContinue(why.into())),
            // A new session is told all that was said.
            Err(_) => {}
        }
    }
    let prompt = prompt_blocks(&task.prompt, &task.attachments, &capabilities.prompt_capabilities)?;
    let opened = agent.send_request(NewSessionRequest::new(folder).meta(meta)).block_task().await?;
    set_mode(agent, &opened.session_id, &Modes::new(opened.modes, opened.config_options), mode).await?;
    Ok(Session { id: opened.session_id, is_new: true, prompt })
}

/// To load a session also replays it, so to resume it is better where the agent can.
async fn reopen(
    agent: &ConnectionTo<Agent>,
    capabilities: &AgentCapabilities,
    id: &SessionId,
    folder: &Path,
    meta: Option<Meta>,
) -> Result<Modes, Failure> {
    if capabilities.session_capabilities.resume.is_some() {
        let resumed = agent.send_request(ResumeSessionRequest::new(id.clone(), folder).meta(meta)).block_task().await?;
        Ok(Modes::new(resumed.modes, resumed.config_options))
    } else if capabilities.load_session {
        let loaded = agent.send_request(LoadSessionRequest::new(id.clone(), folder).meta(meta)).block_task().await?;
        Ok(Modes::new(loaded.modes, loaded.config_options))
    } else {
        Err(Failure::KeepsNoSessions)
    }
}

async fn set_mode(
    agent: &ConnectionTo<Agent>,
    id: &SessionId,
    modes: &Modes,
    wanted: &WantedMode,
) -> Result<(), Failure> {
    let Some(mode) = modes.pick(wanted)?.map(str::to_owned) else { return Ok(()) };
    let setting = match modes.option().cloned() {
        Some(option) => {
            let request = SetSessionConfigOptionRequest::new(id.clone(), option, SessionConfigValueId::new(mode));
            agent.send_request(request).block_task().await.map(drop)
        }
        None => agent.send_request(SetSessionModeRequest::new(id.clone(), mode)).block_task().await.map(drop),
    };
    Ok(setting?)
}

/// It fails where the agent would answer without having seen an attachment.
fn prompt_blocks(
    text: &str,
    attachments: &[Attachment],
    capabilities: &PromptCapabilities,
) -> Result<Vec<ContentBlock>, Failure> {
    let mut blocks = vec![text.into()];
    for (index, attachment) in attachments.iter().enumerate() {
        let data = attachment.to_base64();
        let media_type = attachment.media_type();
        let is_image = media_type.starts_with("image/");
        if is_image && capabilities.image {
            blocks.push(ContentBlock::Image(ImageContent::new(data, media_type)));
        } else if !is_image && capabilities.embedded_context {
            let blob = BlobResourceContents::new(data, format!("attachment:{index}")).mime_type(media_type);
            let resource = EmbeddedResource::new(EmbeddedResourceResource::BlobResourceContents(blob));
            blocks.push(ContentBlock::Resource(resource));
        } else {
            return Err(Failure::UnsupportedAttachment(media_type.to_owned()));
        }
    }
    Ok(blocks)
}
