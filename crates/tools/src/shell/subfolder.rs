//! What the words of a command mean when it starts in a subfolder.

use depute_config::patterns::Word;
use depute_llm::SimpleCommand;

/// Spells each word that may be a relative path from the agent's own folder, which is where patterns were written for.
/// Otherwise `shell(./check.sh)` would allow any script of that name that the agent can put in some subfolder.
pub(super) fn rebase(commands: &mut Vec<SimpleCommand>, subfolder: &str) {
    let mut as_written = Vec::new();
    for command in commands.iter_mut() {
        let (SimpleCommand::Plain(words) | SimpleCommand::Reader(words, _)) = command else { continue };
        // A denial still holds for the words as they stand.
        as_written.push(SimpleCommand::Implied(words.clone()));
        for (index, word) in words.iter_mut().enumerate() {
            // A program's name without a slash is looked up in `PATH`.
            let marks: &[char] = if index == 0 { &['/'] } else { &['/', '.'] };
            if let Word::Literal(text) = word
                && text.contains(marks)
                && !text.starts_with('/')
            {
                *text = format!("./{subfolder}/{text}");
            }
        }
    }
    commands.extend(as_written);
}
