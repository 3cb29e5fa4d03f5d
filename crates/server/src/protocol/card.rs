//! The agent card, by which a client finds the bindings.

use a2a::{
    AgentCapabilities, AgentCard, AgentInterface, AgentSkill, HttpAuthSecurityScheme, SecurityScheme,
    TRANSPORT_PROTOCOL_HTTP_JSON, TRANSPORT_PROTOCOL_JSONRPC,
};

use crate::{account::Account, config::ServerSettings};

const SCHEME: &str = "bearer";
const INPUTS: [&str; 7] =
    ["text/plain", "application/json", "application/pdf", "image/png", "image/jpeg", "image/gif", "image/webp"];

/// The card that anyone may read. It is the same for every server, but for its address: `public_url`, or else the
/// `host` that the request named.
pub(crate) fn public(server: &ServerSettings, host: Option<&str>) -> AgentCard {
    let url = match &server.public_url {
        Some(url) => url.trim_end_matches('/').to_owned(),
        None => format!("http://{}", host.unwrap_or("localhost")),
    };
    let bearer = HttpAuthSecurityScheme { scheme: "Bearer".into(), description: None, bearer_format: None };
    AgentCard {
        name: "Depute".into(),
        description: "Answers a message, and delegates parts of the work to sub-agents.".into(),
        version: env!("CARGO_PKG_VERSION").into(),
        supported_interfaces: vec![
            AgentInterface::new(format!("{url}/"), TRANSPORT_PROTOCOL_JSONRPC),
            AgentInterface::new(url, TRANSPORT_PROTOCOL_HTTP_JSON),
        ],
        capabilities: AgentCapabilities {
            streaming: Some(true),
            push_notifications: Some(false),
            extensions: None,
            extended_agent_card: Some(true),
        },
        default_input_modes: INPUTS.map(String::from).into(),
        default_output_modes: vec!["text/plain".into(), "application/json".into()],
        skills: vec![skill("lead", "Answers any message that names no agent.", "lead")],
        provider: None,
        documentation_url: None,
        icon_url: None,
        security_schemes: Some([(SCHEME.into(), SecurityScheme::HttpAuth(bearer))].into()),
        security_requirements: Some(vec![[(SCHEME.into(), Vec::new())].into()]),
        signatures: None,
    }
}

/// The same, with the agents that this tenant can name.
pub(super) fn extended(server: &ServerSettings, host: Option<&str>, account: &Account) -> AgentCard {
    let mut card = public(server, host);
    let agents = account.host().definitions().iter().filter(|agent| agent.listed);
    card.skills.extend(agents.map(|agent| skill(&agent.name, &agent.description, "agent")));
    card
}

fn skill(name: &str, description: &str, tag: &str) -> AgentSkill {
    AgentSkill {
        id: name.into(),
        name: name.into(),
        description: description.into(),
        tags: vec![tag.into()],
        examples: None,
        input_modes: None,
        output_modes: None,
        security_requirements: None,
    }
}
