//! Puts text into a bash command so that it stays text.
//!
//! The reader here follows only the parts of bash's grammar that it knows in full. At anything else it stops, and refuses
//! every hole that is still to come. So a mistake of omission refuses a command, and never admits one. It also lists the
//! simple commands, for `evaluation` to find those that would take a well-quoted word for code.

mod evaluation;

use self::evaluation::{BARE_VARIABLE, SimpleCommand, UNKNOWN, VARIABLE, may_evaluate};

/// Stands for a placeholder. No command can have this character.
pub(crate) const HOLE: char = '\0';

/// The quotes that a template has open at a hole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Quotes {
    None,
    Single,
    Double,
}

impl Quotes {
    /// Adds `text` in single quotes, within which bash reads nothing, and leaves the template's quotes as they were.
    pub(crate) fn push(self, command: &mut String, text: &str) {
        let (open, close) = match self {
            Self::None => ("'", "'"),
            Self::Single => ("", ""),
            Self::Double => ("\"'", "'\""),
        };
        command.extend([open, &text.replace('\'', r"'\''"), close]);
    }
}

/// The quotes at each [`HOLE`]. The error names a place where no quoting makes a hole safe.
pub(crate) fn quotes_at_holes(command: &str) -> Result<Vec<Quotes>, &'static str> {
    if command.contains(HOLE) { read(command, false) } else { Ok(Vec::new()) }
}

/// Reads a command and the scripts in it, and gives the quotes at its holes. `is_in_variable` says that a variable may hold
/// an item from the start, as in a script that is passed one.
fn read(command: &str, is_in_variable: bool) -> Result<Vec<Quotes>, &'static str> {
    let mut reader = Reader { rest: command, may_store: is_in_variable, ..Reader::default() };
    let mut stopped_at = None;
    while stopped_at.is_none() && !reader.rest.is_empty() {
        let rest = reader.rest;
        stopped_at = reader.step().err().map(|place| (place, rest));
    }
    reader.finish();
    let is_in_variable = reader.may_store || reader.commands.iter().any(SimpleCommand::may_store);
    // What was not understood does no harm only if it has no hole, and can neither reach an item nor run one.
    if let Some((place, unread)) = stopped_at
        && (unread.contains(HOLE) || is_in_variable || may_evaluate(unread))
    {
        return Err(place);
    }
    if is_in_variable && reader.may_evaluate_variables {
        return Err("in a variable, if the command has arithmetic, a subscript or backticks, which could evaluate it");
    }
    for command in &reader.commands {
        for script in command.check(is_in_variable)? {
            read(script, true)?;
        }
    }
    Ok(reader.holes)
}

/// The command itself, or what one pair of parentheses holds.
#[derive(Default)]
struct Level {
    is_in_double_quotes: bool,
    /// The word that is being read, as it is written.
    word: String,
    /// That word without its quotes, and with one character for each expansion.
    text: String,
    /// The texts before it in its simple command.
    words: Vec<String>,
    /// The operator whose file the word names, if it is no argument.
    redirection: Option<Redirection>,
    is_in_test: bool,
    /// Whether its `)` is in the middle of a word, as that of `$(…)` is.
    is_in_word: bool,
    /// Whether anything in it has a hole, or a variable. Its output can then hold an item.
    has_hole: bool,
    has_variable: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Redirection {
    File,
    /// `>&` or `<&`.
    Descriptor,
}

/// Goes through a command character by character, with a [`Level`] for each pair of parentheses that is open.
#[derive(Default)]
struct Reader<'a> {
    rest: &'a str,
    holes: Vec<Quotes>,
    level: Level,
    outer: Vec<Level>,
    commands: Vec<SimpleCommand>,
    /// Whether there has been a pipe, a here-string or a process substitution.
    has_stream: bool,
    /// Whether an item can get into a variable by syntax alone: as a function's argument, or as `$_`.
    may_store: bool,
    /// Whether there has been syntax that takes the content of a variable for code.
    may_evaluate_variables: bool,
}

/// The error names the syntax at which the reading stops.
type Step = Result<(), &'static str>;

impl<'a> Reader<'a> {
    fn step(&mut self) -> Step {
        let Some(c) = self.next() else { return Ok(()) };
        match c {
            HOLE if self.level.is_in_double_quotes => self.hole(Quotes::Double)?,
            HOLE => self.hole(Quotes::None)?,
            '\\' => return self.escape(),
            '`' => {
                self.skip("`", " -_./", "in or after backticks")?;
                self.may_evaluate_variables = true;
                self.level.text.push(UNKNOWN);
            }
            // A `$(` opens a level, whose first word is still to come.
            '$' => return self.expansion(),
            '"' => self.level.is_in_double_quotes = !self.level.is_in_double_quotes,
            _ if self.level.is_in_double_quotes => self.level.text.push(c),
            '\'' => self.single_quotes()?,
            '#' if self.level.word.is_empty() => return self.comment(),
            '[' => self.bracket()?,
            ' ' | '\t' | '\n' | ';' | '&' | '|' | '<' | '>' | '(' | ')' => return self.operator(c),
            _ => self.level.text.push(c),
        }
        self.level.word.push(c);
        Ok(())
    }

    fn next(&mut self) -> Option<char> {
        let c = self.rest.chars().next()?;
        self.rest = &self.rest[c.len_utf8()..];
        Some(c)
    }

    /// Passes over `text` if that comes next, and returns whether it did.
    fn eat(&mut self, text: &str) -> bool {
        let Some(rest) = self.rest.strip_prefix(text) else { return false };
        self.rest = rest;
        true
    }

    /// Passes over letters, digits and `others` up to `end`, and gives them. Anything else is `place`.
    fn skip(&mut self, end: &str, others: &str, place: &'static str) -> Result<&'a str, &'static str> {
        let skipped = self.take_while(|c| c.is_ascii_alphanumeric() || others.contains(c));
        if self.eat(end) { Ok(skipped) } else { Err(place) }
    }

    fn take_while(&mut self, is_wanted: impl Fn(char) -> bool) -> &'a str {
        let (taken, rest) = self.rest.split_at(self.rest.find(|c| !is_wanted(c)).unwrap_or(self.rest.len()));
        self.rest = rest;
        taken
    }

    /// Notes a placeholder, unless bash would split or evaluate it here despite its quotes.
    fn hole(&mut self, quotes: Quotes) -> Step {
        if self.outer.iter().any(|level| level.word.ends_with('$') && !level.is_in_double_quotes) {
            return Err("in a `$(…)` that has no double quotes around it, whose output is split into words");
        }
        for level in self.outer.iter().chain([&self.level]) {
            if level.is_in_test {
                return Err("in `[[ … ]]`, which can evaluate it");
            } else if level.redirection == Some(Redirection::Descriptor) {
                return Err("after `>&`, which expands it twice");
            }
        }
        self.holes.push(quotes);
        self.level.text.push(HOLE);
        self.level.has_hole = true;
        Ok(())
    }

    fn escape(&mut self) -> Step {
        match self.next() {
            Some(HOLE) => return Err("after a backslash"),
            // Bash joins the lines first, which could make one token of two.
            Some('\n') if self.level.is_in_double_quotes || self.level.word.is_empty() => {}
            Some('\n') => return Err("after a word that is split over two lines"),
            escaped => {
                self.level.word.push('\\');
                self.level.text.extend(escaped);
            }
        }
        Ok(())
    }

    /// Reads what follows a `$`.
    fn expansion(&mut self) -> Step {
        self.level.word.push('$');
        if self.eat("((") {
            let sum = self.skip("))", " +-*/%_$", "in or after `$((…))`")?;
            self.may_evaluate_variables |= may_name_variable(sum);
            self.level.text.push(UNKNOWN);
            return Ok(());
        } else if self.eat("(") {
            self.open(true);
            return Ok(());
        } else if self.eat("{") {
            let inside = self.skip("}", "_:-+=#%/.*@?", "in or after `${…}`")?;
            // An offset is arithmetic, and `@P` expands the value again.
            let has_offset = inside.split(':').skip(1).any(|after| !after.starts_with(['-', '+', '=', '?']));
            self.may_evaluate_variables |= has_offset || inside.contains("@P");
            self.variable(inside.split(|c| !is_in_name(c)).next().unwrap_or_default());
            return Ok(());
        }
        match self.rest.chars().next() {
            Some(HOLE) => return Err("after `$`"),
            Some('\'') if !self.level.is_in_double_quotes => return Err("in or after `$'…'`"),
            Some('$') if self.rest[1..].starts_with(['(', '{', '"']) => return Err("after `$$`"),
            Some('[' | '\\') => return Err("after `$[` or `$\\`"),
            Some('@' | '*') => self.variable(""),
            Some(c) if is_in_name(c) => {
                let name = self.take_while(is_in_name);
                self.level.word.push_str(name);
                self.variable(name);
            }
            _ => self.level.text.push('$'),
        }
        Ok(())
    }

    /// Notes the expansion of a variable. `name` is empty where that is not a plain one, as for `$@`.
    fn variable(&mut self, name: &str) {
        // These hold the words of earlier commands.
        self.may_store |= ["_", "BASH_COMMAND", "BASH_EXECUTION_STRING"].contains(&name);
        self.may_evaluate_variables |= self.level.redirection == Some(Redirection::Descriptor);
        self.level.text.push(if self.level.is_in_double_quotes { VARIABLE } else { BARE_VARIABLE });
        self.level.has_variable = true;
    }

    fn single_quotes(&mut self) -> Step {
        loop {
            match self.next() {
                Some('\'') => return Ok(()),
                Some(HOLE) => self.hole(Quotes::Single)?,
                Some(c) => self.level.text.push(c),
                None => return Err("in a quote that is not closed"),
            }
        }
    }

    fn comment(&mut self) -> Step {
        let (comment, rest) = self.rest.split_at(self.rest.find('\n').unwrap_or(self.rest.len()));
        self.rest = rest;
        if comment.contains(HOLE) { Err("in a comment") } else { Ok(()) }
    }

    /// Reads what follows a `[`: a test, or an array's subscript, which is evaluated as arithmetic.
    fn bracket(&mut self) -> Step {
        let is_word = |rest: &str| self.level.word.is_empty() && rest.starts_with([' ', '\t', '\n']);
        if self.rest.strip_prefix('[').is_some_and(is_word) {
            self.level.is_in_test = self.eat("[");
            self.level.text.push('[');
        } else if !is_word(self.rest) {
            let subscript = self.skip("]", "_-.,@*!^", "in or after `[…]`")?;
            self.may_evaluate_variables |= may_name_variable(subscript);
        }
        self.level.text.push('[');
        Ok(())
    }

    /// Reads a character that ends a word: a blank, a separator, a redirection or a parenthesis.
    fn operator(&mut self, c: char) -> Step {
        let word = std::mem::take(&mut self.level.word);
        match &*word {
            // Its patterns have a `)` without a `(`.
            "case" if !self.outer.is_empty() => return Err("after a `case` within parentheses"),
            "=~" => return Err("after `=~`"),
            "]]" => self.level.is_in_test = false,
            _ if c == '(' && !word.is_empty() && !self.rest.starts_with(')') => {
                // It may fill an array.
                self.may_store |= word.ends_with('=');
                return Err("after `WORD(`");
            }
            _ => {}
        }
        // The digits in `2>file` are no argument.
        let is_descriptor = matches!(c, '<' | '>') && word.bytes().all(|byte| byte.is_ascii_digit());
        if is_descriptor {
            self.level.text.clear();
        } else if !word.is_empty() {
            self.end_word();
        }
        match c {
            ' ' | '\t' => {}
            '<' | '>' | '(' | '&' if self.rest.starts_with("\\\n") => return Err("after a split operator"),
            '<' if self.eat("<<") => {
                self.has_stream = true;
                self.level.redirection = Some(Redirection::File);
            }
            '<' if self.eat("<") => return Err("in or after a here-document"),
            '<' | '>' | '(' if self.rest.starts_with(if c == '(' { "(" } else { "((" }) => {
                return Err("in or after `((…))`");
            }
            '<' | '>' if self.eat("(") => {
                self.has_stream = true;
                self.level.word.push(c);
                self.level.text.push(c);
                self.open(true);
            }
            '<' | '>' if self.eat("&") => self.level.redirection = Some(Redirection::Descriptor),
            '>' if self.eat("|") => self.level.redirection = Some(Redirection::File),
            '&' if self.rest.starts_with('>') => {}
            '<' | '>' => self.level.redirection = Some(Redirection::File),
            '(' => {
                // Empty parentheses define a function.
                self.may_store |= self.rest.trim_start().starts_with(')');
                self.open(false);
            }
            ')' => self.close(),
            '|' => {
                self.end_command();
                let is_pipe = !self.eat("|");
                self.has_stream |= is_pipe;
            }
            _ => self.end_command(),
        }
        Ok(())
    }

    fn end_word(&mut self) {
        let text = std::mem::take(&mut self.level.text);
        if self.level.redirection.take().is_none() {
            self.level.words.push(text);
        }
    }

    fn end_command(&mut self) {
        let words = std::mem::take(&mut self.level.words);
        self.level.redirection = None;
        self.commands.push(SimpleCommand { words, may_have_input: self.has_stream });
    }

    fn open(&mut self, is_in_word: bool) {
        let inner = Level { is_in_word, ..Level::default() };
        self.outer.push(std::mem::replace(&mut self.level, inner));
    }

    /// Ends a pair of parentheses. If they are part of a word, their output stands there as one character.
    fn close(&mut self) {
        self.end_command();
        let Some(outer) = self.outer.pop() else { return };
        let inner = std::mem::replace(&mut self.level, outer);
        self.level.has_hole |= inner.has_hole;
        self.level.has_variable |= inner.has_variable;
        if !inner.is_in_word {
            self.end_command();
        } else if inner.has_hole {
            self.level.text.push(HOLE);
        } else if inner.has_variable {
            self.variable("");
        } else {
            self.level.text.push(UNKNOWN);
        }
    }

    /// Ends whatever is open where the reading has stopped.
    fn finish(&mut self) {
        loop {
            if !self.level.text.is_empty() {
                self.end_word();
            }
            let is_outermost = self.outer.is_empty();
            self.close();
            if is_outermost {
                return;
            }
        }
    }
}

fn is_in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

fn may_name_variable(arithmetic: &str) -> bool {
    arithmetic.contains(|c: char| c.is_ascii_alphabetic() || c == '_' || c == '$')
}

#[cfg(test)]
#[cfg(unix)]
mod tests;
