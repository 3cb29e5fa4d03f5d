//! The command line, as it is typed.

use std::{path::PathBuf, time::Duration};

use clap::{CommandFactory, Parser, Subcommand, ValueEnum};
use clap_complete::Shell;
use depute::{
    RunId, Split,
    config::{Day, DelegationMode, IsolationMode, PermissionMode, ToolRule, Usd},
};

use crate::verification::VerificationArgs;

/// Runs LLM agents that delegate to sub-agents, within limits that hold.
#[derive(Debug, Parser)]
#[command(
    name = "depute",
    version,
    after_help = "\
Examples:
  depute run 'Find every place that parses a date, and review each'
  depute run --model ollama/qwen3 --allow write --isolation worktree 'Fix the typos in docs/'
  depute agent spawn explore 'Where are the settings loaded?'
  depute resume
  depute chat --continue
  depute runs
  depute report

Exit status: 0 completed, 1 ended otherwise, 2 bad usage or settings, 3 refused by the gate,
4 awaiting approval, 130 interrupted."
)]
pub(crate) struct Args {
    #[command(flatten)]
    pub(crate) global: Global,
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Settings and output")]
pub(crate) struct Global {
    /// A settings file, above the usual ones
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// The lead's model: provider/model or an alias. Several, with commas, are a failover chain
    #[arg(long, global = true, value_delimiter = ',')]
    pub(crate) model: Vec<String>,
    /// Who may start a sub-agent: disabled, explicit_request_only, proactive
    #[arg(long, global = true, value_name = "MODE")]
    pub(crate) delegation_mode: Option<DelegationMode>,
    /// Adds to what runs without asking: write, shell, 'write(docs/**)', 'shell(cargo test *)'. Repeat it for more
    #[arg(long, global = true, value_name = "RULE")]
    pub(crate) allow: Vec<ToolRule>,
    /// How asks are answered: plan, dont_ask, default, accept_edits, bypass_permissions
    #[arg(long, global = true, value_name = "MODE")]
    pub(crate) permission_mode: Option<PermissionMode>,
    /// What becomes of a call that needs approval
    #[arg(long, global = true, value_name = "MODE", default_value = "ask")]
    pub(crate) approvals: ApprovalMode,
    /// How long requests and calls that are under way may go on after SIGTERM
    #[arg(long, global = true, value_name = "DURATION", default_value = "25s", value_parser = humantime::parse_duration)]
    pub(crate) grace: Duration,
    /// Where sub-agents that can write do their work: none, worktree
    #[arg(long, global = true, value_name = "MODE")]
    pub(crate) isolation: Option<IsolationMode>,
    /// The most that the run may cost
    #[arg(long, global = true, value_name = "DOLLARS")]
    pub(crate) max_usd: Option<Usd>,
    /// Prints the result as JSON
    #[arg(long, global = true)]
    pub(crate) json: bool,
    /// Writes JSON lines to stderr, in place of progress: one for each event and each message
    #[arg(long, global = true)]
    pub(crate) events: bool,
    /// Exits with 1 if any delegation was refused or did not complete, or an apply failed
    #[arg(long, global = true)]
    pub(crate) strict: bool,
}

impl Global {
    /// The command that continues `run`. The run keeps its flags, but it may take the settings file to find the run.
    pub(crate) fn resume_command(&self, run: RunId) -> String {
        let Some(file) = &self.config else { return format!("depute resume {run}") };
        let file = file.display().to_string();
        format!("depute resume {run} --config {}", shlex::try_quote(&file).unwrap_or_default())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum ApprovalMode {
    /// It is put to you, if there is a terminal or an editor to ask on
    Ask,
    /// It waits in the journal for `depute approve` or `depute deny`; when nothing else can go on, the run exits with 4
    Park,
}

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Gives a prompt to a lead, which may delegate. The answer goes to stdout, and progress to stderr
    #[command(after_help = "\
Examples:
  depute run 'Summarise each crate in one line'
  git diff | depute run --max-usd 0.50 'Review this'
  depute run --attach screenshot.png 'Why is the menu cut off?'
  depute run --json --strict --result-schema verdict.json 'Is the README up to date?'")]
    Run {
        /// The definition that leads, in place of the built-in lead
        #[arg(long, value_name = "NAME")]
        agent: Option<String>,
        /// A JSON Schema that the answer must fit
        #[arg(long, value_name = "FILE")]
        result_schema: Option<PathBuf>,
        /// An image, a PDF or a text to go with it. Repeat it for more; `-` waits for all of standard input
        #[arg(long, value_name = "FILE")]
        attach: Vec<PathBuf>,
        /// What to do; text that is piped in is added to it, and `-` takes that alone
        prompt: String,
    },
    /// Continues an interrupted or parked run, with the flags that it began with. Finished work is read back, not done again
    Resume {
        /// The run, by any unique prefix of its id [default: this folder's latest unfinished one; with --retry, its latest]
        run: Option<String>,
        /// Also tries again what failed in a plan, a map or an `agent spawn`, and then runs what that held up
        #[arg(long)]
        retry: bool,
    },
    /// Gives one task to an agent for each of many items, and prints a JSON line as each ends
    #[command(after_help = "\
Examples:
  git ls-files '*.md' | depute map explore 'Summarise {{item}} in one line'
  depute map --glob 'tests/test_*.py' --allow write --check 'pytest {{item}}' --apply general 'Make {{item}} pass'
  depute resume --retry")]
    Map(MapArgs),
    /// Talks with a lead over many turns. `/help` lists the commands that start and steer agents meanwhile
    #[command(after_help = "\
Examples:
  depute chat --allow write
  depute chat --continue
  echo '/agent spawn explore Where are the settings loaded?' | depute chat")]
    Chat(ChatArgs),
    /// Lists this folder's runs, latest first
    Runs {
        /// The most runs to list
        #[arg(long, value_name = "COUNT", default_value = "20")]
        limit: usize,
    },
    /// Adds up what runs have spent, in every folder
    #[command(after_help = "\
Examples:
  depute usage
  depute usage --since 2027-01 --by month,tenant
  depute usage --model anthropic/claude-opus-4-5 --by day --json")]
    Usage(UsageArgs),
    /// Lists the calls that wait for approval, in this folder's live and parked runs
    #[command(after_help = "\
Example:
  depute run --approvals park 'Fix the typos in docs/'
  depute approvals
  depute approve 3fa8c2d1-1
  depute deny 77b01e9a-1 'Leave the changelog alone'
  depute resume")]
    Approvals,
    /// Lets a waiting call run: at once in a live run, and at `resume` in a parked one
    Approve {
        /// The question, as `depute approvals` shows it
        id: String,
    },
    /// Refuses a waiting call
    Deny {
        /// The question, as `depute approvals` shows it
        id: String,
        /// What the agent is told
        reason: Vec<String>,
    },
    /// Prints what a run's lead and each of its workers said and did
    #[command(after_help = "Examples:\n  depute log\n  depute log 3fa8 --full | less\n  depute log --follow")]
    Log(LogArgs),
    /// Writes a run's tree, timeline, costs and transcripts as one HTML file, and prints its path
    #[command(after_help = "Examples:\n  depute report\n  depute report 3fa8 --output review.html")]
    Report {
        /// The run, by any unique prefix of its id [default: this folder's latest]
        run: Option<String>,
        /// The file to write [default: depute-RUN.html]
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Lists, checks, starts and steers agents
    #[command(subcommand)]
    Agent(AgentCommand),
    /// Serves an editor as an agent, by the Agent Client Protocol on stdin and stdout
    #[command(after_help = r#"In Zed's settings:
  "agent_servers": {"Depute": {"type": "custom", "command": "depute", "args": ["acp"]}}"#)]
    Acp,
    /// Runs or drafts a graph of tasks
    #[command(subcommand)]
    Plan(PlanCommand),
    /// Runs tasks at set times
    #[command(subcommand)]
    Schedule(ScheduleCommand),
    /// Serves your agents to an MCP client, on standard input and output
    #[command(after_help = "Examples:\n  claude mcp add depute -- depute mcp\n  codex mcp add depute -- depute mcp")]
    Mcp,
    /// Accepts each depute.toml and .mcp.json, from the top of the repository down to this folder, and the hooks for Claude Code, as they now stand
    Trust,
    /// Logs in to a connector on HTTP, by OAuth in your browser
    Login {
        /// The connector's name
        connector: String,
        /// A scope to ask for, beside the usual ones and those that you have. Repeat it for more
        #[arg(long)]
        scope: Vec<String>,
    },
    /// Removes the tokens that `login` has stored for a connector
    Logout {
        /// The connector's name
        connector: String,
    },
    /// Prints a script that completes commands and flags in a shell
    #[command(after_help = "\
Examples:
  source <(depute completions bash)
  depute completions fish > ~/.config/fish/completions/depute.fish")]
    Completions {
        /// The shell
        shell: Shell,
    },
}

#[derive(Debug, clap::Args)]
pub(crate) struct ChatArgs {
    /// The definition that leads, in place of the built-in lead
    #[arg(long, value_name = "NAME", conflicts_with_all = ["continue", "resume"])]
    pub(crate) agent: Option<String>,
    /// Goes on with this folder's latest conversation
    #[arg(id = "continue", long, short, conflicts_with = "resume")]
    pub(crate) continues: bool,
    /// Goes on with that conversation, by any unique prefix of its id
    #[arg(long, value_name = "RUN")]
    pub(crate) resume: Option<String>,
}

#[derive(Debug, clap::Args)]
pub(crate) struct MapArgs {
    /// The definition
    pub(crate) agent: String,
    /// What to do. Here and in --check, {{item}} stands for the item
    pub(crate) task: String,
    /// The items are the files that match, in place of the lines of standard input
    #[arg(long, value_name = "PATTERN")]
    pub(crate) glob: Option<String>,
    #[command(flatten)]
    pub(crate) verification: VerificationArgs,
}

#[derive(Debug, clap::Args)]
pub(crate) struct LogArgs {
    /// A run or one agent, by any unique prefix of its id [default: this folder's latest run]
    pub(crate) id: Option<String>,
    /// Shows long calls and results whole
    #[arg(long)]
    pub(crate) full: bool,
    /// Goes on printing, in the order of time, until the run or the agent stops
    #[arg(long, short)]
    pub(crate) follow: bool,
}

#[derive(Debug, clap::Args)]
pub(crate) struct UsageArgs {
    /// The first day or month to count, in UTC, such as 2027-01-31 or 2027-01 [default: this month]
    #[arg(long, value_name = "DAY")]
    pub(crate) since: Option<Day>,
    /// The first day or month that is not counted
    #[arg(long, value_name = "DAY")]
    pub(crate) until: Option<Day>,
    /// Counts only this tenant's runs
    #[arg(long, value_name = "NAME")]
    pub(crate) tenant: Option<String>,
    /// Counts only the runs with this label. Repeat it for more
    #[arg(long = "label", value_name = "NAME=VALUE", value_parser = name_and_value)]
    pub(crate) labels: Vec<(String, String)>,
    /// Splits the sum by `model`, `tenant`, `day`, `month` or `label:NAME`. Repeat it, or use commas, for more
    #[arg(long, value_name = "WHAT", value_parser = split, value_delimiter = ',', default_value = "model")]
    pub(crate) by: Vec<Split>,
}

fn split(text: &str) -> Result<Split, String> {
    match (text.trim().to_lowercase().as_str(), text.split_once(':')) {
        ("model", _) => Ok(Split::Model),
        ("tenant", _) => Ok(Split::Tenant),
        (word, Some((_, name))) if word.starts_with("label:") => Ok(Split::Label(name.to_owned())),
        (word, _) => {
            word.parse().map(Split::Period).map_err(|_| "write model, tenant, day, month or label:NAME".into())
        }
    }
}

fn name_and_value(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("write it as NAME=VALUE")
}

pub(crate) fn completions(shell: Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Args::command(), "depute", &mut script);
    String::from_utf8_lossy(&script).into_owned()
}

#[derive(Debug, Subcommand)]
pub(crate) enum AgentCommand {
    /// Starts one agent on a task, as your own explicit request
    #[command(
        after_help = "Example:\n  depute agent spawn fixer --allow write --allow 'shell(cargo test *)' 'Fix parse_date'"
    )]
    Spawn {
        /// The definition
        name: String,
        /// An image, a PDF or a text to go with it. Repeat it for more; `-` waits for all of standard input
        #[arg(long, value_name = "FILE")]
        attach: Vec<PathBuf>,
        /// What to do; text that is piped in is added to it, and `-` takes that alone
        task: String,
        #[command(flatten)]
        verification: VerificationArgs,
    },
    /// Lets a stopped agent go on, with its history, model and worktree
    Resume {
        /// The agent, by any unique prefix of its id
        id: String,
        /// What to tell it
        prompt: Option<String>,
    },
    #[command(flatten)]
    Inspect(InspectCommand),
}

/// The agent commands that ask no model.
#[derive(Debug, Subcommand)]
pub(crate) enum InspectCommand {
    /// Lists the definitions
    List,
    /// Shows the model and tools that an agent would get, and why
    Show {
        /// The definition
        name: String,
    },
    /// Reports all that is wrong with the agent files; exits with 1 on an error
    Check,
    /// Shows how an agent stands, or else those of this folder's latest and live runs
    Status {
        /// The agent, by any unique prefix of its id
        id: Option<String>,
    },
    /// Cancels an agent and its descendants, also one that another terminal runs
    Cancel(Id),
    /// Prints the changes in an agent's worktree
    Diff(Id),
    /// Merges those changes into its parent's folder, three-way; exits with 1 on a conflict
    Apply(Id),
    /// Drops an agent's worktree, with its changes
    Discard(Id),
}

#[derive(Debug, clap::Args)]
pub(crate) struct Id {
    /// The agent, by any unique prefix of its id
    pub(crate) id: String,
}

#[derive(Debug, Subcommand)]
pub(crate) enum PlanCommand {
    /// Runs a plan's tasks, each as soon as those that it needs have completed
    #[command(after_help = "\
A plan is TOML, with one such table for each task:
  [[task]]
  id = \"review\"
  agent = \"explore\"
  task = \"Review each parser that was found.\"
  needs = [\"find\"]")]
    Run {
        /// The plan
        file: PathBuf,
        /// Gives a value to the plan's {{vars.NAME}}. Repeat it for more
        #[arg(long = "var", value_name = "NAME=VALUE", value_parser = name_and_value)]
        vars: Vec<(String, String)>,
        /// Prints the tasks and what they may use. Nothing is sent, run or recorded
        #[arg(long)]
        dry_run: bool,
    },
    /// Has a model write a plan, and prints it for you to review. No task is run
    #[command(after_help = "Example:\n  depute plan draft 'Audit the error messages of each crate' > plan.toml")]
    Draft {
        /// What the plan is for; `-` reads standard input
        goal: String,
    },
}

#[derive(Debug, Subcommand)]
pub(crate) enum ScheduleCommand {
    /// Stays in the foreground, and fires each job at its times, as a run with its own budget
    #[command(after_help = "\
A schedule is TOML, with one such table for each job:
  [[job]]
  id = \"todos\"
  cron = \"0 9 * * mon-fri\"
  timezone = \"Europe/Oslo\"
  agent = \"explore\"
  task = \"List the TODO comments.\"")]
    Run {
        /// The schedule
        file: PathBuf,
        /// Fires each job now, and exits
        #[arg(long)]
        once: bool,
    },
}
