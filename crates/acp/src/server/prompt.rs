//! A prompt's blocks, as text for the lead or as a person's command.

use std::{fmt::Write, path::Path};

use agent_client_protocol::{
    Error,
    v1::schema::{ContentBlock, EmbeddedResource, EmbeddedResourceResource},
};
use depute::SlashCommand;
use url::Url;

use super::{invalid, render::fenced};

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Input {
    Prompt(String),
    Command(SlashCommand),
}

impl Input {
    /// Only an opening text block can be a command. What follows it can lengthen the task, and change nothing else.
    pub(super) fn read(blocks: &[ContentBlock], cwd: &Path) -> Result<Self, Error> {
        if let [ContentBlock::Text(typed), rest @ ..] = blocks
            && let Some(command) = SlashCommand::parse(&typed.text)
        {
            let (mut command, rest) = (command.map_err(invalid)?, text_of(rest, cwd)?);
            if let Some(task) = task_of(&mut command).filter(|_| !rest.is_empty()) {
                *task = format!("{task} {rest}");
            }
            return Ok(Self::Command(command));
        }
        let text = text_of(blocks, cwd)?;
        if text.is_empty() { Err(invalid("the prompt is empty")) } else { Ok(Self::Prompt(text)) }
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

/// Editors split a sentence around what it mentions. So a resource is named in its place, and quoted at the end.
fn text_of(blocks: &[ContentBlock], cwd: &Path) -> Result<String, Error> {
    let (mut text, mut quoted) = (String::new(), String::new());
    for block in blocks {
        let piece = match block {
            ContentBlock::Text(block) => block.text.clone(),
            ContentBlock::ResourceLink(link) => format!("`{}`", place(&link.uri, cwd)),
            ContentBlock::Resource(EmbeddedResource {
                resource: EmbeddedResourceResource::TextResourceContents(resource),
                ..
            }) => {
                let place = place(&resource.uri, cwd);
                let _ = write!(quoted, "\n\n`{place}`:\n{}", fenced("", &resource.text));
                format!("`{place}`")
            }
            _ => return Err(invalid("a prompt can hold text, links and text files, but no image, audio or binary")),
        };
        if !text.ends_with(char::is_whitespace) && !piece.starts_with(char::is_whitespace) {
            text.push(' ');
        }
        text.push_str(&piece);
    }
    Ok(text.trim().to_owned() + &quoted)
}

/// A file of the workspace gets a relative path, which also holds in a worktree.
fn place(uri: &str, cwd: &Path) -> String {
    let file = Url::parse(uri).ok().filter(|url| url.scheme() == "file");
    let Some((path, url)) = file.and_then(|url| Some((url.to_file_path().ok()?, url))) else { return uri.to_owned() };
    let path = path.strip_prefix(cwd).unwrap_or(&path);
    let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
    url.fragment().map_or_else(|| path.display().to_string(), |lines| format!("{}#{lines}", path.display()))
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
