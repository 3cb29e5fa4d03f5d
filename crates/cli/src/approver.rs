//! Asks the person at the terminal whether a call may run.

mod form;

use std::{io, time::Duration};

use depute::{AgentId, ApprovalRequest, Approver, Decision, Host, Question, Ruling, Run, async_trait};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};

use self::form::{Answer, Form};
use crate::{
    keyboard,
    output::one_line,
    question,
    screen::{self, TerminalLock},
    stdio::Stream,
    style::Paint,
};

/// How long after a question is withdrawn no answer counts, since it may have been meant for that one.
const PAUSE_AFTER_WITHDRAWAL: Duration = Duration::from_millis(1500);
/// Siblings often ask at about the same moment. After this pause, the first question can count the others.
const PAUSE_FOR_SIBLINGS: Duration = Duration::from_millis(100);

// There is one terminal, so its state is the process's.
static LAST_WITHDRAWAL: Mutex<Option<Instant>> = Mutex::new(None);
static ASKER: Mutex<Option<AgentId>> = Mutex::new(None);
static HOST: Mutex<Option<Host>> = Mutex::new(None);

/// The agent whose question is on the screen.
pub(crate) fn asker() -> Option<AgentId> {
    *ASKER.lock()
}

/// While this exists, the person can skip among all the open questions of a host's live runs.
pub(crate) struct OpenQuestions(());

impl OpenQuestions {
    pub(crate) fn of(host: &Host) -> Self {
        *HOST.lock() = Some(host.clone());
        Self(())
    }
}

impl Drop for OpenQuestions {
    fn drop(&mut self) {
        *HOST.lock() = None;
    }
}

/// Asks one question at a time, and holds all other output back meanwhile.
pub(crate) struct TerminalApprover;

#[async_trait]
impl Approver for TerminalApprover {
    async fn approve(&self, request: ApprovalRequest) -> Decision {
        self.decide(request).await.decision()
    }

    async fn decide(&self, request: ApprovalRequest) -> Ruling {
        sleep(PAUSE_FOR_SIBLINGS).await;
        let mut dialogue = Dialogue { terminal: TerminalLock::acquire().await, request: &request, is_answered: false };
        let ruling = loop {
            match dialogue.ask(&request, form_of(&request)).await {
                Some(ruling) => break ruling,
                None => dialogue.ask_others().await,
            }
        };
        dialogue.is_answered = true;
        ruling
    }
}

/// A question on the screen. If it is dropped unanswered, half an answer is not left for the next reader.
struct Dialogue<'a> {
    terminal: TerminalLock,
    /// The question that the runtime waits for.
    request: &'a ApprovalRequest,
    is_answered: bool,
}

impl Dialogue<'_> {
    /// The person's ruling, or `None` if they skip the question.
    async fn ask(&self, request: &ApprovalRequest, form: Form) -> Option<Ruling> {
        *ASKER.lock() = request.agent;
        self.terminal.show(&form.opening);
        let withdrawn = LAST_WITHDRAWAL.lock().take();
        if let Some(withdrawn) = withdrawn {
            sleep_until(withdrawn + PAUSE_AFTER_WITHDRAWAL).await;
        }
        loop {
            Stream::Err.flush().await;
            // What was typed before the choices appear was not meant as an answer to them.
            keyboard::discard_typed();
            self.terminal.show(&form.choices(self.others().len()));
            let Ok(Some(line)) = keyboard::line().await else {
                self.terminal.show("no\n");
                return Some(Decision::Deny.into());
            };
            match form.read(&line) {
                Answer::Decided(ruling) => return Some(ruling),
                Answer::Skip => return None,
                Answer::View => self.terminal.show(form.whole.as_ref().unwrap_or(&form.opening)),
                Answer::Unclear => {}
            }
        }
    }

    /// Puts each of the other open questions once. A decision takes effect at once, as one from `depute approve` does.
    async fn ask_others(&self) {
        let Some(host) = HOST.lock().clone() else { return };
        for other in self.others() {
            // It may have been decided elsewhere while an earlier one was on the screen.
            if self.others().iter().all(|open| open.id != other.id) {
                continue;
            }
            let request = question::request_of(&other);
            // A recorded question does not say which standing yes would be safe for it.
            let Some(ruling) = self.ask(&request, form_of(&request).for_one_call()).await else { continue };
            if let Err(error) = host.decide(&other.id.to_string(), ruling).await {
                self.terminal.show(&format!("That answer does not count: {}\n", one_line(&error.to_string(), 300)));
            }
        }
    }

    /// The open questions but the one that the runtime waits for, oldest first.
    fn others(&self) -> Vec<Question> {
        let runs = HOST.lock().as_ref().map(|host| host.manager().runs()).unwrap_or_default();
        let mut questions: Vec<_> = runs.iter().flat_map(Run::questions).collect();
        questions.retain(|it| Some(it.agent) != self.request.agent || it.call.id != self.request.call.id);
        questions.sort_by_key(|it| it.asked_at);
        questions
    }
}

impl Drop for Dialogue<'_> {
    fn drop(&mut self) {
        *ASKER.lock() = None;
        if !self.is_answered {
            *LAST_WITHDRAWAL.lock() = Some(Instant::now());
            keyboard::discard_typed();
            self.terminal.show("\nThe question is withdrawn: it was decided elsewhere, or its agent has stopped.\n");
        }
    }
}

fn form_of(request: &ApprovalRequest) -> Form {
    Form::new(request, screen::size(), Paint::for_stream(&io::stderr()))
}
