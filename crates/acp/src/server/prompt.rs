//! A prompt's blocks, as text and attachments for the lead or as a person's command.

use std::{
    fmt::{Display, Write},
    path::Path,
};

use agent_client_protocol::{
    Error,
    v1::schema::{ContentBlock, EmbeddedResource, EmbeddedResourceResource},
};
use depute::{
    front_end::SlashCommand,
    llm::{Attachment, Content},
};
use depute_tools::Attached;
use url::Url;

use super::{invalid, render::fenced};

const KINDS: &str = "a prompt can hold text, links, text files, images and PDFs, but no audio";

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Input {
    Prompt(Content),
    Command(SlashCommand),
}

impl Input {
    /// Only an opening text block can be a command. What follows it can lengthen the task, and change nothing else.
    pub(super) fn read(blocks: &[ContentBlock], cwd: &Path) -> Result<Self, Error> {
        if let [ContentBlock::Text(typed), rest @ ..] = blocks
            && let Some(command) = SlashCommand::parse(&typed.text)
        {
            let mut command = command.map_err(invalid)?;
            let rest = content_of(rest, cwd)?;
            if !rest.attachments().is_empty() {
                return Err(invalid("a command takes no image or PDF: attach it to a prompt"));
            }
            if !rest.is_empty()
                && let Some(task) = task_of(&mut command)
            {
                *task = format!("{task} {rest}");
            }
            return Ok(Self::Command(command));
        }
        let content = content_of(blocks, cwd)?;
        if content.is_empty() { Err(invalid("the prompt is empty")) } else { Ok(Self::Prompt(content)) }
    }
}

fn task_of(command: &mut SlashCommand) -> Option<&mut String> {
    match command {
        SlashCommand::Spawn { task, .. } | SlashCommand::SpawnExternal { task, .. } => Some(task),
        SlashCommand::Send { text, .. } => Some(text),
        SlashCommand::Resume { prompt, .. } => prompt.as_mut(),
        _ => None,
    }
}

/// Editors split a sentence around what it mentions. So a resource is named in its place, and comes at the end.
fn content_of(blocks: &[ContentBlock], cwd: &Path) -> Result<Content, Error> {
    let mut text = String::new();
    let mut quoted = String::new();
    let mut attachments = Vec::new();
    for block in blocks {
        let piece = match block {
            ContentBlock::Text(block) => block.text.clone(),
            ContentBlock::ResourceLink(link) => format!("`{}`", display_name(&link.uri, cwd)),
            embedded => match file_of(embedded, cwd)? {
                (name, Attached::Text(file)) => {
                    let _ = write!(quoted, "\n\n`{name}`:\n{}", fenced("", &file));
                    format!("`{name}`")
                }
                (name, Attached::Media(attachment)) => {
                    attachments.push(attachment);
                    format!("[Attached: {name}]")
                }
            },
        };
        if !text.ends_with(char::is_whitespace) && !piece.starts_with(char::is_whitespace) {
            text.push(' ');
        }
        text.push_str(&piece);
    }
    Ok(attachments.into_iter().fold(Content::from(text.trim().to_owned() + &quoted), Content::with))
}

/// The name and the content of the file that a block holds.
fn file_of(block: &ContentBlock, cwd: &Path) -> Result<(String, Attached), Error> {
    let (name, base64) = match block {
        ContentBlock::Resource(EmbeddedResource { resource, .. }) => match resource {
            EmbeddedResourceResource::TextResourceContents(file) => {
                return Ok((display_name(&file.uri, cwd), Attached::Text(file.text.clone())));
            }
            EmbeddedResourceResource::BlobResourceContents(file) => (display_name(&file.uri, cwd), &file.blob),
            _ => return Err(invalid(KINDS)),
        },
        ContentBlock::Image(image) => ("an image".to_owned(), &image.data),
        _ => return Err(invalid(KINDS)),
    };
    let refuse = |why: &dyn Display| invalid(format!("cannot attach {name}: {why}"));
    // Its content says what it is, whatever type the editor claims.
    let decoded = Attachment::from_base64("", base64).ok_or_else(|| refuse(&"it is not in Base64"))?;
    match Attached::of(decoded.data().to_vec()).map_err(|error| refuse(&error))? {
        Attached::Text(_) if matches!(block, ContentBlock::Image(_)) => Err(refuse(&"it is no PNG, JPEG, GIF or WebP")),
        attached => Ok((name, attached)),
    }
}

/// What a resource is called in the prompt. A file of the workspace gets a relative path, which also holds in a
/// worktree.
fn display_name(uri: &str, cwd: &Path) -> String {
    let Some(url) = Url::parse(uri).ok().filter(|url| url.scheme() == "file") else { return uri.to_owned() };
    let Ok(path) = url.to_file_path() else { return uri.to_owned() };
    let path = path.strip_prefix(cwd).unwrap_or(&path);
    let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
    match url.fragment() {
        Some(lines) => format!("{}#{lines}", path.display()),
        None => path.display().to_string(),
    }
}

#[cfg(test)]
mod tests {
    use agent_client_protocol::v1::schema::{ResourceLink, TextResourceContents};
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), ..ProptestConfig::default() })]

        #[test]
        fn no_attachment_makes_a_command_or_changes_whom_it_starts(
            text in "(/agent |/subagent |spawn |other |`|\n| |file:///|é){1,12}",
            is_link: bool,
        ) {
            let file = EmbeddedResourceResource::TextResourceContents(TextResourceContents::new(&text, &text));
            let attachment = match is_link {
                true => ContentBlock::ResourceLink(ResourceLink::new(&text, &text)),
                false => ContentBlock::Resource(EmbeddedResource::new(file)),
            };
            let read = |blocks: [ContentBlock; 2]| Input::read(&blocks, Path::new("/"));
            prop_assert!(matches!(read([attachment.clone(), text.into()]), Ok(Input::Prompt(_))));
            prop_assert!(matches!(read(["".into(), attachment.clone()]), Ok(Input::Prompt(_))));
            prop_assert!(read(["/agent spawn".into(), attachment.clone()]).is_err());
            let spawn = read(["/agent spawn mine Do".into(), attachment]);
            let is_mine = matches!(spawn, Ok(Input::Command(SlashCommand::Spawn { name, .. })) if name == "mine");
            prop_assert!(is_mine);
        }
    }
}
