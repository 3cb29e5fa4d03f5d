//! `depute chat`: turns and slash commands, with agents that work in the background.

mod editor;
mod input;
mod typed;

use std::{
    io::{self, IsTerminal},
    sync::Arc,
};

use depute::{Error, Host, Launch, Notice, Reply, RunReport, Session, Status, front_end::SlashCommand};
use tokio::{
    sync::{Mutex, OwnedMutexGuard},
    task::JoinSet,
};

use self::{input::Input, typed::Typed};
use crate::{
    approver::OpenQuestions,
    args::{ChatArgs, Global},
    drive,
    exit::{Exit, Failure},
    format::plural,
    output::{self, tell},
    progress::{self, Mode},
    setup,
    signals::{Signal, Signals},
    stopping::{self, Stop},
};

const NEXT_PROMPT_WARNING: &str = "another prompt drops its open questions and whatever it had not begun";

pub(crate) async fn run(global: &Global, arguments: ChatArgs) -> Result<Exit, Failure> {
    let host = setup::host(global)?;
    let _questions = OpenQuestions::of(&host);
    let mut chat = Chat {
        session: open(&host, arguments).await?.without_waiting(),
        global: global.clone(),
        signals: Signals::listen()?,
        is_interactive: io::stdin().is_terminal(),
        background: JoinSet::new(),
        stdout: Arc::default(),
        shown_notices: Vec::new(),
        stop: None,
    };
    let exit = chat.converse(Input::open(host.paths())).await;
    chat.close().await;
    exit
}

async fn open(host: &Host, arguments: ChatArgs) -> Result<Session, Failure> {
    let ChatArgs { agent, continues, resume } = arguments;
    if !continues && resume.is_none() {
        // A misspelled name is told now, and not after the first prompt has been typed.
        if let Some(name) = &agent {
            host.find(name)?;
        }
        return Ok(Session::new(host.clone(), agent));
    }
    let session = Session::open(host.clone(), resume.as_deref()).await?;
    if let Some(id) = session.id() {
        let run = host.manager().inspect(id).await?;
        tell(format_args!("conversation {id}: {}", output::one_line(&run.header.title, 80)));
        if run.report.status.is_resumable() {
            tell(format_args!(
                "its last prompt is {}, which `depute resume {id}` continues; {NEXT_PROMPT_WARNING}",
                run.report.status
            ));
        }
    }
    Ok(session)
}

struct Chat {
    session: Session,
    global: Global,
    signals: Signals,
    /// Whether a person types the lines, and not a script.
    is_interactive: bool,
    background: JoinSet<Exit>,
    /// A turn holds this, so that no other result lands in the middle of its answer.
    stdout: Arc<Mutex<()>>,
    shown_notices: Vec<Notice>,
    /// How a signal has asked the whole chat to end.
    stop: Option<Stop>,
}

impl Chat {
    /// Handles each line, and then waits for the agents in the background.
    async fn converse(&mut self, mut input: Input) -> Result<Exit, Failure> {
        if self.is_interactive {
            tell("/help lists the commands. Ctrl-C cancels a turn, and Ctrl-D leaves.");
        }
        let mut exits = Vec::new();
        loop {
            let exit = match input.next(&mut self.signals).await? {
                Typed::Line(line) => match line.trim() {
                    "" => continue,
                    "/quit" | "/exit" => break,
                    line => self.handle_line(line).await.unwrap_or_else(|failure| failure.report(self.global.json)),
                },
                Typed::Signal(signal) => self.on_signal(signal),
                Typed::End => break,
            };
            exits.push(exit);
            if self.stop.is_some() {
                return Ok(Exit::Interrupted);
            }
            // A script's next prompt would drop the questions before anyone had seen them.
            if !self.is_interactive && exit == Exit::AwaitingApproval {
                break;
            }
        }
        Ok(self.wait_for_background(exits).await)
    }

    /// Waits for the agents in the background, and gives the chat's exit status. `exits` are those of its lines.
    async fn wait_for_background(&mut self, mut exits: Vec<Exit>) -> Exit {
        while let Some(ended) = self.background.try_join_next() {
            exits.extend(ended.ok());
        }
        let working = self.session.host().manager().list().iter().filter(|agent| agent.status.is_live()).count();
        if working > 0 {
            tell(format_args!("waiting for {}; Ctrl-C interrupts", plural(working, "background agent")));
        }
        loop {
            tokio::select! {
                exit = self.background.join_next() => match exit {
                    Some(exit) => exits.push(exit.unwrap_or(Exit::Failed)),
                    None => break,
                },
                signal = self.signals.next() => return self.end(Stop::for_signal(signal, Stop::Interrupt)),
            }
        }
        // A person has seen how each line ended. A script's status is that of its first line that went wrong.
        if self.is_interactive {
            return Exit::Completed;
        }
        exits.into_iter().find(|exit| *exit != Exit::Completed).unwrap_or(Exit::Completed)
    }

    /// Stops what still runs, as the signal that ended the chat asks, and says how to go on.
    async fn close(mut self) {
        let host = self.session.host();
        if self.stop == Some(Stop::Drain) {
            stopping::unless_signalled(host.drain(self.global.grace), &mut self.signals).await;
        }
        stopping::shut_down(host, &mut self.signals).await;
        // The agents that were just interrupted still say how to continue them.
        stopping::finish_or_exit(self.background.join_all(), &mut self.signals).await;
        if self.is_interactive
            && host.settings().journal.enabled
            && let Some(id) = self.session.id()
        {
            tell(format_args!("`depute chat --resume {id}` goes on with this conversation"));
        }
    }

    /// A person's Ctrl-C only cancels. A script's ends the chat.
    fn on_ctrl_c(&self) -> Stop {
        if self.is_interactive { Stop::Cancel } else { Stop::Interrupt }
    }

    /// Acts on a signal that came between turns.
    fn on_signal(&mut self, signal: Signal) -> Exit {
        match Stop::for_signal(signal, self.on_ctrl_c()) {
            Stop::Cancel => {
                drive::cancel_asker(self.session.host());
                Exit::Completed
            }
            stop => self.end(stop),
        }
    }

    /// Notes that the chat is to end in this way, which [`close`](Self::close) then carries out.
    fn end(&mut self, stop: Stop) -> Exit {
        if !self.session.host().manager().runs().is_empty() {
            stop.announce(self.global.grace);
        }
        self.stop = Some(stop);
        Exit::Interrupted
    }

    async fn handle_line(&mut self, line: &str) -> Result<Exit, Failure> {
        let command = SlashCommand::parse(line).transpose().map_err(Failure::usage)?;
        let preparing = async {
            match command {
                Some(command) => (self.session.command(command).await, None),
                None => {
                    // The lead may be answering its background agents' results just now.
                    let answering = self.stdout.clone().lock_owned().await;
                    (self.session.prompt(line).await.map(Reply::Launch), Some(answering))
                }
            }
        };
        let (reply, answering) = tokio::select! {
            prepared = preparing => prepared,
            signal = self.signals.next() => return Ok(self.on_signal(signal)),
        };
        match reply? {
            Reply::Text(text) if self.global.json => tell(text.trim_end()),
            Reply::Text(text) => output::print(&text),
            Reply::Launch(launch) => {
                self.warn_once(launch.notices());
                if launch.is_turn() {
                    return self.turn(launch, answering).await;
                }
                self.detach(launch).await;
            }
        }
        Ok(Exit::Completed)
    }

    /// Every prompt has the same notices, so each is told only the first time.
    fn warn_once(&mut self, notices: &[Notice]) {
        for notice in notices {
            if !self.shown_notices.contains(notice) {
                tell(format_args!("warning: {notice}"));
                self.shown_notices.push(notice.clone());
            }
        }
    }

    /// Has the lead take a turn in the foreground. `answering` is the lock on stdout, if the caller holds it already.
    async fn turn(&mut self, launch: Launch, answering: Option<OwnedMutexGuard<()>>) -> Result<Exit, Failure> {
        let host = self.session.host();
        let on_ctrl_c = self.on_ctrl_c();
        let _answering = match answering {
            Some(held) => held,
            None => self.stdout.clone().lock_owned().await,
        };
        // A pipe cannot take back the text of a failed attempt, so it gets only whole answers.
        let mode = if io::stdout().is_terminal() && !self.global.json { Mode::Streaming } else { Mode::Foreground };
        let ending = drive::follow(host, &self.global, launch, mode, &mut self.signals, on_ctrl_c).await?;
        let drive::Ending { report, stop, streamed } = ending;
        self.stop = stop.filter(|stop| *stop != Stop::Cancel);
        let is_shown = mode == Mode::Streaming && (report.status != Status::Completed || *report.output == streamed);
        let exit = conclude(host, &self.global, report, is_shown)?;
        if self.session.background_run().is_some() {
            self.background.spawn(relay_news(self.session.clone(), self.global.clone(), self.stdout.clone()));
        }
        if self.is_interactive && exit == Exit::AwaitingApproval {
            tell(NEXT_PROMPT_WARNING);
        }
        Ok(exit)
    }

    /// Lets the agent of a slash command work in the background, and prints its result between two turns.
    async fn detach(&mut self, launch: Launch) {
        let host = self.session.host().clone();
        let global = self.global.clone();
        let stdout = self.stdout.clone();
        self.background.spawn(async move {
            let (report, _) = progress::complete(&host, launch, Mode::Background).await;
            let _answering = stdout.lock().await;
            if let Ok(report) = &report
                && !report.output.is_empty()
                && let Some(agent) = report.delegations.first()
            {
                tell(format_args!("the result of {} {:.8}:", agent.agent_id, agent.id));
            }
            conclude_in_background(&host, &global, report)
        });
        // It starts now, so that the next command finds it.
        tokio::task::yield_now().await;
    }
}

/// Has the lead answer each result of its background agents as it comes, until they are done or a prompt takes over.
async fn relay_news(session: Session, global: Global, stdout: Arc<Mutex<()>>) -> Exit {
    let host = session.host();
    let mut first_failure = None;
    loop {
        if let Some(run) = session.background_run()
            && !progress::show_in_background(host, &run, session.background_news()).await
        {
            break;
        }
        let _answering = stdout.lock().await;
        let Some(launch) = session.answer_news() else { break };
        let (report, _) = progress::complete(host, launch, Mode::Background).await;
        let exit = conclude_in_background(host, &global, report);
        if exit != Exit::Completed {
            first_failure.get_or_insert(exit);
        }
    }
    first_failure.unwrap_or(Exit::Completed)
}

/// A background task has no caller to hand a failure to, so this reports it.
fn conclude_in_background(host: &Host, global: &Global, report: Result<RunReport, Error>) -> Exit {
    let exit = match report {
        Ok(report) => conclude(host, global, report, false).map_err(Failure::from),
        Err(error) => Err(error.into()),
    };
    exit.unwrap_or_else(|failure| failure.report(global.json))
}

/// Prints the result, unless it `is_shown` already, and the summary.
fn conclude(host: &Host, global: &Global, mut report: RunReport, is_shown: bool) -> io::Result<Exit> {
    if !is_shown {
        drive::print_result(global, &report)?;
    }
    // An agent that still works has not gone wrong, and a later turn reports on it.
    let working = report.delegations.extract_if(.., |agent| agent.status.is_live()).count();
    drive::summarize(host, global, &report);
    if working > 0 {
        tell(format_args!("working in the background: {}; `/agent status` shows them", plural(working, "agent")));
    }
    Ok(Exit::of(&report, global.strict))
}
