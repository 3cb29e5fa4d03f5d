//! The providers that are known by name, and what each needs no settings for.

use depute_config::ProviderKind;

/// A well-known provider.
pub(crate) struct Vendor {
    pub(crate) name: &'static str,
    pub(crate) kind: ProviderKind,
    pub(crate) url: &'static str,
    /// The variable by which the vendor's own clients are sent elsewhere.
    pub(crate) url_variable: Option<&'static str>,
    /// `None` if it needs no key, and so is always registered.
    pub(crate) key_variable: Option<&'static str>,
    pub(crate) default_model: Option<&'static str>,
}

pub(crate) const ANTHROPIC: Vendor = Vendor {
    name: "anthropic",
    kind: ProviderKind::Anthropic,
    url: "https://api.anthropic.com",
    url_variable: Some("ANTHROPIC_BASE_URL"),
    key_variable: Some("ANTHROPIC_API_KEY"),
    default_model: Some(SONNET),
};

pub(crate) const OPENAI: Vendor = Vendor {
    name: "openai",
    kind: ProviderKind::OpenAiResponses,
    url: "https://api.openai.com/v1",
    url_variable: Some("OPENAI_BASE_URL"),
    key_variable: Some("OPENAI_API_KEY"),
    default_model: Some("gpt-6.1-sol"),
};

pub(crate) const GEMINI: Vendor = Vendor {
    name: "gemini",
    kind: ProviderKind::Gemini,
    url: "https://generativelanguage.googleapis.com",
    url_variable: Some("GOOGLE_GEMINI_BASE_URL"),
    key_variable: Some("GEMINI_API_KEY"),
    default_model: Some("gemini-3.8-flash"),
};

pub(crate) const OPENROUTER: Vendor = Vendor {
    name: "openrouter",
    kind: ProviderKind::OpenAi,
    url: "https://openrouter.ai/api/v1",
    url_variable: None,
    key_variable: Some("OPENROUTER_API_KEY"),
    default_model: Some("anthropic/claude-sonnet-5.5"),
};

pub(crate) const OLLAMA: Vendor = Vendor {
    name: "ollama",
    kind: ProviderKind::OpenAi,
    url: "http://127.0.0.1:11434/v1",
    url_variable: Some("OLLAMA_HOST"),
    key_variable: None,
    default_model: None,
};

/// In the order in which they give the default model.
pub(crate) const VENDORS: [&Vendor; 5] = [&ANTHROPIC, &OPENAI, &GEMINI, &OPENROUTER, &OLLAMA];

const SONNET: &str = "claude-sonnet-5-5";

pub(crate) const ANTHROPIC_ALIASES: [(&str, &str); 3] =
    [("sonnet", SONNET), ("opus", "claude-opus-5-5"), ("haiku", "claude-haiku-5-5")];

impl Vendor {
    pub(crate) fn named(name: &str) -> Option<&'static Self> {
        VENDORS.into_iter().find(|vendor| vendor.name.eq_ignore_ascii_case(name))
    }

    /// The vendor whose own API is of this kind, and takes a key.
    pub(crate) fn of_kind(kind: ProviderKind) -> Option<&'static Self> {
        match kind {
            ProviderKind::OpenAi | ProviderKind::OpenAiResponses => Some(&OPENAI),
            ProviderKind::Anthropic => Some(&ANTHROPIC),
            ProviderKind::Gemini => Some(&GEMINI),
            ProviderKind::Vertex | ProviderKind::Stub => None,
        }
    }

    /// The base URL that the value of [`url_variable`](Self::url_variable) stands for.
    pub(crate) fn url_from(&self, value: String) -> String {
        if self.name != OLLAMA.name {
            return value;
        }
        // Ollama takes `host`, `host:port`, `:port` or a URL.
        let value = value.trim_end_matches('/').trim_end_matches("/v1");
        let has_port = value.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        match value {
            url if url.contains("://") => format!("{url}/v1"),
            port if port.starts_with(':') => format!("http://127.0.0.1{port}/v1"),
            host => format!("http://{host}{}/v1", if has_port { "" } else { ":11434" }),
        }
    }
}

/// The address of Vertex AI in a location.
pub(crate) fn vertex_url(location: &str) -> String {
    match location {
        "global" => "https://aiplatform.googleapis.com".into(),
        "us" | "eu" => format!("https://aiplatform.{location}.rep.googleapis.com"),
        _ => format!("https://{location}-aiplatform.googleapis.com"),
    }
}
