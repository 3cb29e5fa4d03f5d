//! Depute's slash commands, as an editor is offered them.

use agent_client_protocol::v1::schema::{
    AvailableCommand, AvailableCommandInput, AvailableCommandsUpdate, UnstructuredCommandInput,
};
use depute::front_end::{SlashCommand, SlashHelp};

/// A command's name is one word in ACP. So those that share their first word, such as `/agent spawn` and
/// `/agent status`, become one command, whose hint lists the second words.
pub(super) fn available() -> AvailableCommandsUpdate {
    let groups = SlashCommand::HELP.chunk_by(|one, other| split_name(one).0 == split_name(other).0);
    AvailableCommandsUpdate::new(groups.map(describe).collect())
}

/// The id, or the start of it, of the agent that the command acts on.
pub(super) fn agent_named_by(command: &SlashCommand) -> Option<&str> {
    use SlashCommand::{Apply, Cancel, Diff, Discard, Resume, Send, Status};
    match command {
        Apply { id } | Cancel { id } | Diff { id } | Discard { id } | Resume { id, .. } | Send { id, .. } => Some(id),
        Status { id } => id.as_deref(),
        _ => None,
    }
}

fn describe(group: &[SlashHelp]) -> AvailableCommand {
    let (name, _) = split_name(&group[0]);
    let about = if let [only] = group { only.about } else { "Lists, starts and steers agents" };
    let hint = group.iter().map(usage).collect::<Vec<_>>().join(" | ");
    let input = (!hint.is_empty()).then(|| AvailableCommandInput::Unstructured(UnstructuredCommandInput::new(hint)));
    AvailableCommand::new(name, about).input(input)
}

/// What is typed after the first word.
fn usage(help: &SlashHelp) -> String {
    let (_, second_word) = split_name(help);
    format!("{second_word} {}", help.arguments).trim().to_owned()
}

/// The first word without its slash, and the second, which may be empty.
fn split_name(help: &SlashHelp) -> (&'static str, &'static str) {
    let name = help.name.trim_start_matches('/');
    name.split_once(' ').unwrap_or((name, ""))
}
