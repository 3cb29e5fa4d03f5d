//! Turns a server's result into bounded text.

use depute_llm::ToolOutput;
use rmcp::model::{CallToolResult, ContentBlock, ResourceContents};

use crate::MAX_OUTPUT_BYTES;

pub(super) fn output(result: CallToolResult) -> ToolOutput {
    // A server that gives structured content should repeat it as text, but need not.
    let has_text = result.content.iter().any(|block| matches!(block, ContentBlock::Text(_)));
    let structured = result.structured_content.filter(|_| !has_text).map(|value| value.to_string());
    let mut text = result.content.into_iter().map(text_of).chain(structured).collect::<Vec<_>>().join("\n");
    if text.len() > MAX_OUTPUT_BYTES {
        let note = format!("\n[The result has {} bytes, and was cut here. Ask the tool for less.]", text.len());
        text.replace_range(text.floor_char_boundary(MAX_OUTPUT_BYTES).., &note);
    }
    if result.is_error == Some(true) { ToolOutput::error(text) } else { ToolOutput::ok(text) }
}

fn text_of(block: ContentBlock) -> String {
    match block {
        ContentBlock::Text(block) => block.text,
        ContentBlock::Image(image) => format!("[An image ({}), which cannot be shown.]", image.mime_type),
        ContentBlock::ResourceLink(link) => format!("[A link to {}: {}]", link.name, link.uri),
        ContentBlock::Resource(embedded) => match embedded.resource {
            ResourceContents::TextResourceContents { uri, text, .. } => format!("[{uri}]\n{text}"),
            _ => "[A binary resource, which cannot be shown.]".into(),
        },
        _ => "[Content other than text, which cannot be shown.]".into(),
    }
}
