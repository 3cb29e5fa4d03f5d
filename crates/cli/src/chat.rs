//! `depute chat`: turns and slash commands, with agents that work in the background.

mod editor;
mod input;
mod typed;

use std::{
    io::{self, IsTerminal},
    sync::Arc,
};

use depute::{Host, Launch, Notice, Reply, RunReport, Session, SlashCommand, Status};
use tokio::{sync::Mutex, task::JoinSet};

use self::{input::Input, typed::Typed};
use crate::{
    approve,
    args::Global,
    drive,
    exit::{Exit, Failure},
    output::{self, tell},
    progress::{self, Mode},
    setup,
    signals::{Signal, Signals},
    words::plural,
};

pub(crate) async fn run(global: &Global, agent: Option<String>) -> Result<Exit, Failure> {
    let host = setup::host(global)?;
    agent.as_deref().map(|name| host.find(name)).transpose()?;
    let mut chat = Chat {
        session: Session::new(host.clone(), agent),
        global: global.clone(),
        signals: Signals::listen()?,
        is_typed: io::stdin().is_terminal(),
        background: JoinSet::new(),
        stdout: Arc::default(),
        told: Vec::new(),
    };
    let exit = chat.converse(Input::open(host.paths())).await;
    host.shutdown().await;
    // Those that were just interrupted still say how to continue them.
    chat.background.join_all().await;
    exit
}

struct Chat {
    session: Session,
    global: Global,
    signals: Signals,
    /// Whether a person types the lines, and not a script.
    is_typed: bool,
    background: JoinSet<Exit>,
    /// A turn holds this, so that no other result lands in the middle of its answer.
    stdout: Arc<Mutex<()>>,
    told: Vec<Notice>,
}

impl Chat {
    /// A script's status is that of its first line that went wrong. A person has seen each for themselves.
    async fn converse(&mut self, mut input: Input) -> Result<Exit, Failure> {
        if self.is_typed {
            tell("/help lists the commands. Ctrl-C cancels a turn, and Ctrl-D leaves.");
        }
        let mut exits = Vec::new();
        loop {
            exits.push(match input.next(&mut self.signals).await? {
                Typed::Line(line) if line.trim().is_empty() => continue,
                Typed::Line(line) if matches!(line.trim(), "/quit" | "/exit") => break,
                Typed::Line(line) => self.take(line.trim()).await.unwrap_or_else(|it| it.report(self.global.json)),
                Typed::Signal(signal) => self.heed(signal),
                Typed::End => break,
            });
            if exits.last() == Some(&Exit::Interrupted) {
                return Ok(Exit::Interrupted);
            }
        }
        exits.extend(std::iter::from_fn(|| self.background.try_join_next()).flatten());
        if !self.background.is_empty() {
            tell(format_args!("waiting for {}; Ctrl-C interrupts", plural(self.background.len(), "background agent")));
        }
        loop {
            tokio::select! {
                exit = self.background.join_next() => match exit {
                    Some(exit) => exits.push(exit.unwrap_or(Exit::Otherwise)),
                    None => break,
                },
                () = self.signals.next() => return Ok(Exit::Interrupted),
            }
        }
        Ok(exits.into_iter().find(|exit| *exit != Exit::Completed && !self.is_typed).unwrap_or(Exit::Completed))
    }

    /// A person's Ctrl-C cancels the agent whose question is open, if any. Any other signal ends the chat.
    fn heed(&self, signal: Signal) -> Exit {
        if ends_chat(signal, self.is_typed) {
            return Exit::Interrupted;
        }
        cancel_asker(self.session.host());
        Exit::Completed
    }

    async fn take(&mut self, line: &str) -> Result<Exit, Failure> {
        let command = SlashCommand::parse(line).transpose().map_err(Failure::usage)?;
        let is_turn = command.is_none();
        let preparing = async {
            match command {
                Some(command) => self.session.command(command).await,
                None => self.session.prompt(line).await.map(Reply::Launch),
            }
        };
        let reply = tokio::select! {
            reply = preparing => reply?,
            signal = self.signals.which() => return Ok(self.heed(signal)),
        };
        match reply {
            Reply::Text(text) if self.global.json => tell(text.trim_end()),
            Reply::Text(text) => output::print(&text),
            Reply::Launch(launch) => {
                for notice in launch.notices() {
                    if !self.told.contains(notice) {
                        tell(format_args!("warning: {notice}"));
                        self.told.push(notice.clone());
                    }
                }
                return if is_turn { self.turn(launch).await } else { Ok(self.detach(launch).await) };
            }
        }
        Ok(Exit::Completed)
    }

    async fn turn(&mut self, launch: Launch) -> Result<Exit, Failure> {
        let (host, is_typed, _answering) = (self.session.host(), self.is_typed, self.stdout.lock().await);
        // A pipe cannot take back the text of a failed attempt, so it gets only whole answers.
        let mode = if io::stdout().is_terminal() && !self.global.json { Mode::Streaming } else { Mode::Foreground };
        let ending = drive::follow(host, launch, mode, &mut self.signals, |run, signal| {
            if ends_chat(signal, is_typed) {
                run.interrupt();
            } else {
                run.cancel_all();
                cancel_asker(host);
            }
        });
        let drive::Ending { report, signal, streamed } = ending.await?;
        let is_shown = mode == Mode::Streaming && (report.status != Status::Completed || *report.output == streamed);
        let exit = conclude(host, &self.global, &report, is_shown)?;
        Ok(if signal.is_some_and(|signal| ends_chat(signal, is_typed)) { Exit::Interrupted } else { exit })
    }

    async fn detach(&mut self, launch: Launch) -> Exit {
        let (host, global, stdout) = (self.session.host().clone(), self.global.clone(), self.stdout.clone());
        // A shared run is on show already, and outlasts this job.
        let shown = (!launch.shares_run()).then(|| progress::show(&host, launch.run(), Mode::Background));
        self.background.spawn(async move {
            let (report, _) = tokio::join!(launch.complete(), async { Some(shown?.await) });
            let _answering = stdout.lock().await;
            let exit = report.map_err(Failure::from).and_then(|report| {
                if let Some(agent) = report.delegations.first().filter(|_| !report.output.is_empty()) {
                    tell(format_args!("the result of {} {:.8}:", agent.agent_id, agent.id));
                }
                Ok(conclude(&host, &global, &report, false)?)
            });
            exit.unwrap_or_else(|failure| failure.report(global.json))
        });
        // It starts now, so that the next command finds it.
        tokio::task::yield_now().await;
        Exit::Completed
    }
}

fn ends_chat(signal: Signal, is_typed: bool) -> bool {
    signal == Signal::Terminate || !is_typed
}

fn cancel_asker(host: &Host) {
    if let Some(asker) = approve::asker() {
        // Only the run that has this agent finds it.
        host.manager().runs().iter().for_each(|run| _ = run.cancel(asker));
    }
}

fn conclude(host: &Host, global: &Global, report: &RunReport, is_shown: bool) -> io::Result<Exit> {
    if !is_shown {
        drive::print_result(global, report)?;
    }
    drive::summarize(host, global, report);
    Ok(Exit::of(report, global.strict))
}
