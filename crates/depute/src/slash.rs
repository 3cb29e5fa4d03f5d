//! The slash commands, and their one parser.

/// A person's direct command in a [`Session`](crate::Session). An `id` may be any unique prefix.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "`SlashCommand::HELP` describes each")]
pub enum SlashCommand {
    List,
    Show { name: String },
    Spawn { name: String, task: String },
    Resume { id: String, prompt: Option<String> },
    Status { id: Option<String> },
    Send { id: String, text: String },
    Cancel { id: String },
    Diff { id: String },
    Apply { id: String },
    Discard { id: String },
    SpawnExternal { name: String, task: String },
    Clear,
    Compact,
    Cost,
    Model { name: Option<String> },
    Help,
}

/// One command, for help and completion.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SlashHelp {
    /// Its words, as in `/agent spawn`.
    pub name: &'static str,
    /// What follows them, as in `NAME TASK`.
    pub arguments: &'static str,
    /// What it does.
    pub about: &'static str,
}

/// A line that was meant as a command, and is none.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SlashError {
    /// There is no such command.
    #[error("`{typed}` is no command: did you mean `{nearest}`? `/help` lists them all")]
    Unknown {
        /// Its words.
        typed: String,
        /// The command that is most like it.
        nearest: &'static str,
    },
    /// It has too few or too many arguments.
    #[error("usage: {}", .0.usage())]
    Usage(SlashHelp),
}

impl SlashHelp {
    const fn new(name: &'static str, arguments: &'static str, about: &'static str) -> Self {
        Self { name, arguments, about }
    }

    /// Its words and arguments.
    pub fn usage(&self) -> String {
        format!("{} {}", self.name, self.arguments).trim_end().to_owned()
    }
}

impl SlashCommand {
    /// Every command.
    pub const HELP: &[SlashHelp] = &[
        SlashHelp::new("/agent list", "", "Lists the definitions"),
        SlashHelp::new("/agent show", "NAME", "Shows the model and tools that an agent would get"),
        SlashHelp::new("/agent spawn", "NAME TASK", "Starts an agent on a task"),
        SlashHelp::new("/agent resume", "ID [PROMPT]", "Lets a stopped agent go on"),
        SlashHelp::new("/agent status", "[ID]", "Shows how one agent stands, or the recent ones"),
        SlashHelp::new("/agent send", "ID TEXT", "Gives an agent a message; a stopped one goes on"),
        SlashHelp::new("/agent cancel", "ID", "Cancels an agent and its descendants"),
        SlashHelp::new("/agent diff", "ID", "Shows the changes in an agent's worktree"),
        SlashHelp::new("/agent apply", "ID", "Merges those changes into its parent's folder"),
        SlashHelp::new("/agent discard", "ID", "Drops an agent's worktree, with its changes"),
        SlashHelp::new("/subagent spawn", "NAME TASK", "Starts an external agent, or else a definition"),
        SlashHelp::new("/clear", "", "Starts a new conversation"),
        SlashHelp::new("/compact", "", "Replaces the conversation's history by a summary"),
        SlashHelp::new("/cost", "", "Shows what the conversation has spent"),
        SlashHelp::new("/model", "[MODEL]", "Shows the lead's model, or sets it for the later prompts"),
        SlashHelp::new("/help", "", "Lists the commands"),
    ];

    /// Reads a line that a person typed. `None` means that it is a prompt, as one that begins with a path is.
    /// Any other word after a slash is a command or a mistake.
    ///
    /// A command is an explicit request, so nothing that a model or a tool wrote may be given to this.
    pub fn parse(line: &str) -> Option<Result<Self, SlashError>> {
        let (first, rest) = split_word(line.trim_start_matches('\u{feff}'));
        let after_slash = first.strip_prefix('/')?;
        if after_slash.is_empty() || after_slash.contains('/') {
            return None;
        }
        let is_path = std::path::Path::new(first).exists();
        let first = first.to_lowercase();
        // One slip of the finger must not send a command to the model.
        let is_near = |help: &SlashHelp| strsim::osa_distance(split_word(help.name).0, &first) <= 1;
        if is_path && !Self::HELP.iter().any(is_near) {
            return None;
        }
        let has_verb = Self::HELP.iter().any(|help| is_near(help) && help.name.contains(' '));
        let (verb, arguments) = if has_verb { split_word(rest) } else { ("", rest) };
        let typed = format!("{first} {}", verb.to_lowercase()).trim_end().to_owned();
        let nearest = *Self::HELP.iter().min_by_key(|help| strsim::osa_distance(help.name, &typed))?;
        Some(if nearest.name == typed {
            Self::with_arguments(nearest.name, arguments).ok_or(SlashError::Usage(nearest))
        } else {
            Err(SlashError::Unknown { typed: crate::text::one_line(&typed, 40), nearest: nearest.name })
        })
    }

    fn with_arguments(command: &str, arguments: &str) -> Option<Self> {
        let (first, rest) = split_word(arguments);
        let [first, rest] = [first, rest].map(|text| (!text.is_empty()).then(|| text.to_owned()));
        Some(match (command, first, rest) {
            ("/agent list", None, None) => Self::List,
            ("/agent show", Some(name), None) => Self::Show { name },
            ("/agent spawn", Some(name), Some(task)) => Self::Spawn { name, task },
            ("/agent resume", Some(id), prompt) => Self::Resume { id, prompt },
            ("/agent status", id, None) => Self::Status { id },
            ("/agent send", Some(id), Some(text)) => Self::Send { id, text },
            ("/agent cancel", Some(id), None) => Self::Cancel { id },
            ("/agent diff", Some(id), None) => Self::Diff { id },
            ("/agent apply", Some(id), None) => Self::Apply { id },
            ("/agent discard", Some(id), None) => Self::Discard { id },
            ("/subagent spawn", Some(name), Some(task)) => Self::SpawnExternal { name, task },
            ("/clear", None, None) => Self::Clear,
            ("/compact", None, None) => Self::Compact,
            ("/cost", None, None) => Self::Cost,
            ("/model", name, None) => Self::Model { name },
            ("/help", None, None) => Self::Help,
            _ => return None,
        })
    }
}

/// The first word, and the rest as it was typed.
fn split_word(text: &str) -> (&str, &str) {
    let text = text.trim();
    text.split_once(char::is_whitespace).map_or((text, ""), |(first, rest)| (first, rest.trim_start()))
}
