//! The parts of a command line, as a tool reports them to its policy.

use depute_config::patterns::Word;

/// One simple command out of a parsed command line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SimpleCommand {
    /// A command that does no more than its words say.
    Plain(Vec<Word>),
    /// A plain command that only reads. Where no pattern speaks of it, it needs none if the agent may read that much
    /// anyway. This counts only for a tool that [confines such commands](crate::ToolSpec::confining_readers).
    Reader(Vec<Word>, Reach),
    /// A command with a substitution, a redirection to a file or the like. A pattern can forbid it, but not allow it.
    Loaded(Vec<Word>),
    /// A command that another would start, as `env rm x` starts `rm x`. It counts only where a pattern forbids it.
    Implied(Vec<Word>),
}

impl SimpleCommand {
    /// Stands for a command line that could not be understood, and so could be anything.
    pub fn unknown() -> Self {
        Self::Loaded(vec![Word::Dynamic])
    }

    /// The program and its arguments.
    pub fn words(&self) -> &[Word] {
        let (Self::Plain(words) | Self::Reader(words, _) | Self::Loaded(words) | Self::Implied(words)) = self;
        words
    }
}

/// What a command that only reads can show. Ordered least first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Reach {
    /// Its own input, as `tail` at the end of a pipeline does.
    Input,
    /// Files, which are judged one by one as it opens them.
    Files,
    /// The copies of files that git keeps, which no denial of a path can close.
    History,
}
