//! Shows an editor the conversation that it has loaded: the person's prompts, and the lead's replies and calls.

use agent_client_protocol::v1::schema::SessionUpdate;
use depute::{
    Status,
    llm::{Message, ToolCall, ToolResult},
    subagent::{Record, StoredRun},
    turn::{Outcome, thread::Purpose},
};

use super::{editor::Editor, render};

pub(super) fn replay(run: &StoredRun, editor: &Editor) {
    let lead = run.report.run.root();
    let mut replay = Replay { editor, calls: Vec::new(), is_guarded: false, last_text: "" };
    for entry in run.entries.iter().filter(|entry| entry.agent == lead) {
        match &entry.record {
            Record::Prompted(prompted) if prompted.purpose == Purpose::Summary => editor.quote_user("/compact"),
            Record::Prompted(prompted) => editor.quote_user(&prompted.prompt),
            Record::Imported(history) | Record::Led { history, .. } => {
                history.iter().for_each(|message| replay.show(message));
            }
            // A later message of the user's is the runtime's, such as a child's result.
            Record::Message(message @ (Message::Assistant(_) | Message::Results(_))) => replay.show(message),
            Record::Rewritten { call, arguments } => replay.rewrite(call, arguments),
            Record::AnswersGuarded => replay.is_guarded = true,
            Record::Finished(outcome) if replay.is_guarded => replay.show_answer(outcome),
            _ => {}
        }
    }
}

struct Replay<'a> {
    editor: &'a Editor,
    /// The calls of the last reply. Each is shown once its result is known.
    calls: Vec<ToolCall>,
    /// Whether a hook judges answers. The lead's own words are then not shown, but only the answer that was let through.
    is_guarded: bool,
    last_text: &'a str,
}

impl<'a> Replay<'a> {
    fn show(&mut self, message: &'a Message) {
        match message {
            Message::User(text) => self.editor.quote_user(text),
            Message::Assistant(reply) => {
                if !reply.text.is_empty() && !self.is_guarded {
                    self.editor.say(&*reply.text);
                }
                self.last_text = &reply.text;
                self.calls.clone_from(&reply.calls);
            }
            Message::Results(results) => results.iter().for_each(|result| self.show_call(result)),
        }
    }

    fn rewrite(&mut self, call_id: &str, arguments: &str) {
        if let Some(call) = self.calls.iter_mut().find(|call| call.id == call_id) {
            call.arguments = arguments.into();
        }
    }

    fn show_answer(&self, outcome: &Outcome) {
        // An answer that is the last reply's text is not stored again.
        let is_last_reply = outcome.output.is_empty() && outcome.status == Status::Completed;
        let answer = if is_last_reply { self.last_text } else { &outcome.output };
        if !answer.is_empty() {
            self.editor.say(answer);
        }
    }

    fn show_call(&self, result: &ToolResult) {
        let Some(call) = self.calls.iter().find(|call| call.id == result.call_id) else { return };
        let shown = render::ended_call(self.editor.fresh_id().into(), call, result, self.editor.cwd());
        self.editor.send(SessionUpdate::ToolCall(shown));
    }
}
