//! How servers say which part of a request they refuse, in lower case, with a `*` for any text.
//!
//! A row may be loose: it is acted on only if the request had that part, and kept only if the request then succeeds.

use depute_llm::ToolSpec;

use super::{
    Feature::{self, *},
    Remedy,
};
use crate::failure::Complaint;

/// A lower cap would cut off any useful reply, so the server's error is the better answer.
const SMALLEST_CAP: u64 = 256;

/// Phrases that leave no doubt. They count with any status, since some servers refuse with 404 or 500.
const EXPLICIT: &[(Feature, &str)] = &[
    (FirstFormat, "v1/responses"),          // OpenAI, for its newer models with tools
    (FirstFormat, "use the responses api"), // OpenAI, Azure
    (FirstFormat, "chatcompletion operation does not work"), // Azure
    (FirstFormat, "not accessible via the /chat/completions"), // GitHub Copilot
    (CallsWithoutReasoning, "reasoning_content*must be passed"), // DeepSeek
    (CallsWithoutReasoning, "missing `reasoning_content`"), // DeepSeek
    (CallsWithoutReasoning, "reasoning_content is missing"), // Moonshot
    (LooseRoleOrder, "unexpected role 'user' after role"), // Mistral, vLLM
    (LooseRoleOrder, "roles must alternate"), // Mistral's and Gemma's chat templates
    (LooseRoleOrder, "should alternate with assistant"), // Perplexity
    (LooseRoleOrder, "does not support successive user"), // DeepSeek
    (AnyCallId, "tool call id*length of 9"), // Mistral
    (AnyCallId, "tool call ids should be alphanumeric"), // Mistral's chat template
    (AnyCallId, "tool_calls[*].id': string too long"), // OpenAI
    (ToolImages, "image_url is only supported by certain"), // OpenAI
    (ToolImages, "not support image"),      // OpenAI Responses, LM Studio, Ollama
    (ToolImages, "image input is not supported"), // llama.cpp
    (ToolImages, "no endpoints found that support image"), // OpenRouter
    (ToolImages, "unknown variant `image_url`"), // DeepSeek
    (ToolImages, "not a multimodal model"), // vLLM
    (ToolImages, "missing data required for image input"), // Ollama
    (ToolDocuments, "not support*pdf"),     // Anthropic, OpenAI
    (ToolDocuments, "no endpoints found that support file"), // OpenRouter
    (ToolDocuments, "unknown variant `file`"), // DeepSeek
    (ToolDocuments, "unknown part type: file"), // vLLM
    (ToolDocuments, "unsupported content[].type"), // llama.cpp
    (ToolDocuments, "either 'text' or 'image_url'"), // LM Studio
];

/// Words by which a bad request's error points at an option. The narrower come first.
const MENTIONS: &[(Feature, &str)] = &[
    // A value out of range is not among these: moving the cap to a field that the server ignores would lift it.
    (MaxTokens, "unsupported*max_tokens"),       // OpenAI, Azure
    (MaxTokens, "max_tokens*not supported"),     // OpenAI, Azure
    (MaxTokens, "max_tokens*deprecated"),        // Snowflake
    (MaxTokens, "unknown*max_tokens"),           // strict parsers
    (MaxTokens, "unrecognized*max_tokens"),      // Azure
    (StreamOptions, "stream_options"),           // Mistral, Azure's older versions
    (Temperature, "temperature"),                // OpenAI, Anthropic: not taken, or out of range
    (ToolChoice, "tool_choice"),                 // DeepSeek, Z.ai
    (MovingCacheMarker, "cache_control"),        // Bedrock, Vertex AI
    (SearchCap, "max_tool_calls"),               // servers that copy Responses
    (Search, "web_search"),                      // OpenAI, Bedrock
    (Search, "web search"),                      // OpenAI, Anthropic
    (Search, "google_search"),                   // Gemini
    (Search, "search grounding"),                // Gemini
    (Search, "all search tools"),                // Vertex AI, before Gemini 3
    (Search, "function calling is unsupported"), // Gemini, before Gemini 3
    (Search, "tool call context circulation"),   // Gemini, before Gemini 3
    (ReasoningFields, "messages*reasoning"),     // Groq, Cerebras, Mistral
    (ThinkingDisabled, "disabled"),              // Anthropic
    (ThinkingBetweenTools, "between_tools"),     // Anthropic
    (ThinkingBetweenTools, "thinking"),          // servers that copy Anthropic
    (AdaptiveThinking, "adaptive"),              // Anthropic, before Claude 4.6
    (EncryptedReasoning, "encrypted content"),   // OpenAI, for models that do not reason [litellm]
    (RareEffort, "effort"),                      // OpenAI, Anthropic
    (RareEffort, "thinking level"),              // Gemini
    (RareEffort, "thinking_level"),              // Vertex AI
    (Effort, "effort"),                          // OpenAI, Anthropic, xAI
    (Effort, "output_config"),                   // Bedrock, Vertex AI
    (Effort, "reasoning"),                       // OpenRouter, Mistral
    (Effort, "think"),                           // Ollama, Gemini before Gemini 3
    (ThinkingBudget, "thinking"),                // Gemini, Anthropic
    (EncryptedReasoning, "include"),             // servers that copy Responses
];

/// The server no longer takes what its model wrote earlier. A signature may be bound to the account, or to a history
/// that has been shortened since.
const STALE_REASONING: &[&str] = &[
    "`signature` in `thinking`",                     // Anthropic
    "`data` in `redacted_thinking`",                 // Anthropic
    "bound to a different conversation",             // Anthropic
    "`redacted_thinking` blocks*cannot be modified", // Anthropic
    "`web_search_tool_result` block",                // Anthropic: a search that has lost its other half
    "invalid `encrypted_",                           // Anthropic: a search's result or citation
    "invalid_encrypted_content",                     // OpenAI [litellm]
    "was provided without its required",             // OpenAI: an item that has lost its neighbour
    "could not decrypt the provided encrypted",      // xAI
    "thought signature",                             // Gemini
    "thought_signature",                             // Gemini
];

/// The server does not enforce this schema, or none.
const RESULT_SCHEMA: &[&str] = &[
    "response_format",      // OpenAI, DeepSeek
    "text.format",          // OpenAI Responses
    "output_config.format", // Anthropic
    "response mime type",   // Gemini
    "json_schema",          // Gemini, Groq, llama.cpp
    "json schema",          // Ollama, llama.cpp
];

/// What comes right before the highest output cap that the model takes.
const BEFORE_CAP: &[&str] = &[
    "max_*tokens is too large*supports at most", // OpenAI
    "max_tokens: * >",                           // Anthropic
    "range of max_tokens*[1,",                   // DeepSeek, Alibaba
    "max_*tokens*less than or equal to",         // Groq
    "maximum tokens*exceeds the model limit of", // Bedrock
];
/// What comes right before the lowest output cap that is too high.
const BEFORE_EXCLUSIVE_CAP: &[&str] = &["maxoutputtokens*(inclusive) to"]; // Vertex AI
/// What comes right before the output that the balance pays for.
const BEFORE_AFFORDABLE: &[&str] = &["can only afford"]; // OpenRouter

/// What comes right before the index of a tool whose schema is refused.
const BEFORE_TOOL_INDEX: &[&str] = &[
    "function_declarations[", // Gemini
    "tools.",                 // Anthropic
    "tools[",                 // OpenAI
];

/// The features that `complaint` may be about, the likeliest first.
pub(crate) fn refused_features(complaint: &Complaint) -> impl Iterator<Item = Feature> {
    let mentions = if matches!(complaint.status, 400 | 422) { MENTIONS } else { &[] };
    EXPLICIT.iter().chain(mentions).filter(|(_, phrase)| complaint.says(phrase)).map(|&(feature, _)| feature)
}

pub(crate) fn is_about_reasoning(complaint: &Complaint) -> bool {
    complaint.says_any(STALE_REASONING)
}

pub(crate) fn is_about_result_schema(complaint: &Complaint) -> bool {
    complaint.says_any(RESULT_SCHEMA)
}

/// The output cap that `complaint` asks for.
pub(crate) fn lower_cap(complaint: &Complaint) -> Option<Remedy> {
    let is_useful = |cap: &u64| *cap >= SMALLEST_CAP;
    if let Some(affordable) = complaint.number_after(BEFORE_AFFORDABLE) {
        // Less than all, so that the same cap serves for the next steps too.
        return Some(affordable / 4 * 3).filter(is_useful).map(Remedy::Afford);
    }
    let exclusive = || complaint.number_after(BEFORE_EXCLUSIVE_CAP)?.checked_sub(1);
    complaint.number_after(BEFORE_CAP).or_else(exclusive).filter(is_useful).map(Remedy::Cap)
}

/// The tool whose schema `complaint` refuses.
pub(crate) fn refused_tool<'a>(complaint: &Complaint, tools: &'a [ToolSpec]) -> Option<&'a ToolSpec> {
    if !complaint.says_any(&["schema", "parameters"]) {
        return None;
    }
    let is_named = |tool: &&ToolSpec| complaint.says(&format!("'{}'", tool.name().to_lowercase()));
    let by_index = || tools.get(usize::try_from(complaint.number_after(BEFORE_TOOL_INDEX)?).ok()?);
    by_index().or_else(|| tools.iter().find(is_named))
}
