//! Shows an editor the conversation that it has loaded: the person's prompts, and the lead's replies.

use depute::{
    llm::Message,
    subagent::{Record, StoredRun},
    turn::Purpose,
};

use super::editor::Editor;

pub(super) fn replay(run: &StoredRun, editor: &Editor) {
    let lead = run.report.run.root();
    for entry in run.entries.iter().filter(|entry| entry.agent == lead) {
        match &entry.record {
            Record::Prompted(prompted) if prompted.purpose == Purpose::Summary => editor.quote_user("/compact"),
            Record::Prompted(prompted) => editor.quote_user(&prompted.prompt),
            Record::Imported(history) | Record::Led { history, .. } => {
                history.iter().for_each(|message| replay_message(message, editor));
            }
            // A later message of the user's is the runtime's, such as a child's result.
            Record::Message(reply @ Message::Assistant(_)) => replay_message(reply, editor),
            _ => {}
        }
    }
}

fn replay_message(message: &Message, editor: &Editor) {
    match message {
        Message::User(text) => editor.quote_user(text),
        Message::Assistant(reply) if !reply.text.is_empty() => editor.say(&*reply.text),
        Message::Assistant(_) | Message::Results(_) => {}
    }
}
