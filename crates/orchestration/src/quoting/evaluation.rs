//! Finds the commands that read a word a second time, as code, so that no quoting keeps it text.
//!
//! An item reaches a word through a placeholder, or through a variable once the command has stored it. Which variable
//! that is cannot be told, so from then on every variable counts as a placeholder.

use super::HOLE;

/// In a word's text: a variable in double quotes, or the output of a command that has one.
pub(super) const VARIABLE: char = '\u{e000}';
/// A variable without double quotes, which bash splits into words.
pub(super) const BARE_VARIABLE: char = '\u{e001}';
/// Any other expansion, which cannot hold an item.
pub(super) const UNKNOWN: char = '\u{e002}';

const SHELLS: &[&str] = &["ash", "bash", "csh", "dash", "fish", "ksh", "mksh", "rbash", "sh", "tcsh", "zsh"];
/// What may stand before the name of a command.
const PREFIXES: &[&str] =
    &["!", "{", "builtin", "command", "coproc", "do", "elif", "else", "exec", "if", "then", "time", "until", "while"];
/// Programs that run the rest of their words as a command.
const WRAPPERS: &[&str] =
    &["doas", "env", "find", "flock", "ionice", "nice", "nohup", "setsid", "stdbuf", "sudo", "timeout", "xargs"];
/// Builtins that run a word, or take it for arithmetic or for a variable's name, whose subscript is arithmetic.
const EVALUATORS: &[&str] = &[
    "alias", "bind", "compgen", "complete", "declare", "enable", "eval", "fc", "let", "local", "readonly", "trap",
    "typeset",
];
/// Builtins that put text into variables. They take those by name, as `unset` and `wait -p` do.
const READERS: &[&str] = &["getopts", "mapfile", "read", "readarray"];
/// Programs that join their words, and hand them to a shell.
const SHELL_CALLERS: &[&str] = &["parallel", "runuser", "script", "sg", "ssh", "su", "watch"];
/// Programs, less any version, each with the letters of the options that are followed by code.
const CODE_OPTIONS: &[(&str, &str)] =
    &[("env", "S"), ("flock", "c"), ("node", "ep"), ("perl", "eE"), ("php", "r"), ("python", "c"), ("ruby", "e")];
/// Bash evaluates what these variables are given.
const EVALUATED_VARIABLES: &[&str] =
    &["BASH_ENV", "ENV", "HISTCMD", "OPTIND", "PROMPT_COMMAND", "PS4", "RANDOM", "SECONDS", "SRANDOM"];

const IN_SCRIPT: &str = "in the script of another shell (pass it on, as in `sh -c 'cat \"$1\"' sh {{item}}`)";
const IN_STREAM: &str = "in a command whose text another shell reads from its input";
const IN_EVALUATOR: &str = "after `eval`, `trap`, `let`, `declare` or another builtin that evaluates it";

/// The error names the place where an item could run, in words that follow "a placeholder cannot be kept as text".
type Verdict<T = ()> = Result<T, &'static str>;

/// One command's words without their quotes and redirections.
pub(super) struct SimpleCommand {
    pub(super) words: Vec<String>,
    /// Whether a pipe, a here-string or a process substitution may give it text.
    pub(super) may_have_input: bool,
}

impl SimpleCommand {
    /// Whether it can put an item into a variable.
    pub(super) fn may_store(&self) -> bool {
        let has_hole = |word: &String| word.contains(HOLE);
        let is_assigned = self.words.iter().any(|word| assigned_name(word).is_some() && has_hole(word));
        let Some((name, arguments)) = self.program().split_first() else { return is_assigned };
        match name.as_str() {
            "for" | "select" | "set" => is_assigned || arguments.iter().any(has_hole),
            "printf" if arguments.first().is_some_and(|first| first.starts_with("-v")) => true,
            "function" => true,
            // To any other program, `a=b` is only an argument.
            name if name == "export" || WRAPPERS.contains(&base_name(name)) => is_assigned,
            name => READERS.contains(&name) || self.prefix().iter().any(has_hole),
        }
    }

    /// Fails if it could run an item. Otherwise it gives the scripts that it has other shells run. `is_in_variable` says
    /// that a variable may hold an item.
    pub(super) fn check(&self, is_in_variable: bool) -> Verdict<Vec<&str>> {
        let has_item =
            |word: &String| word.contains(HOLE) || (is_in_variable && word.contains([VARIABLE, BARE_VARIABLE]));
        let is_evaluated = |word: &String| assigned_name(word).is_some_and(|name| EVALUATED_VARIABLES.contains(&name));
        if self.words.iter().any(|word| is_evaluated(word) && (is_in_variable || has_item(word))) && self.may_assign() {
            return Err("in or beside a variable that bash evaluates, such as `PS4` or `RANDOM`");
        }
        let program = self.program();
        if is_in_variable && program.iter().any(|word| word.contains(BARE_VARIABLE)) {
            return Err("in a variable, if the command uses any variable without double quotes");
        }
        let Some((name, arguments)) = program.split_first() else { return Ok(Vec::new()) };
        check_builtin(name, arguments, is_in_variable, &has_item)?;
        let is_sourced = ["source", "."].contains(&name.as_str());
        if is_sourced && self.may_have_input && arguments.first().is_some_and(|file| is_stream(file)) {
            return Err(IN_STREAM);
        }

        self.check_started_programs(name, is_in_variable, &has_item)
    }

    /// The part of [`check`](Self::check) that is about shells and interpreters. Any word may name one, since the command
    /// `name` may start its arguments.
    fn check_started_programs(
        &self,
        name: &str,
        is_in_variable: bool,
        has_item: &impl Fn(&String) -> bool,
    ) -> Verdict<Vec<&str>> {
        let program = self.program();
        let is_wrapper = WRAPPERS.contains(&base_name(name));
        // These put text of their own into the words of what they run.
        let fills_in = ["find", "parallel", "xargs"].contains(&base_name(name));
        let mut scripts = Vec::new();
        for (place, word) in program.iter().enumerate() {
            let own = base_name(word);
            let rest = &program[place + 1..];
            let may_run = place == 0 || is_wrapper;
            if may_run && SHELL_CALLERS.contains(&own) && (rest.iter().any(has_item) || own == "parallel") {
                return Err("after `ssh`, `su`, `watch` or another program that hands it to a shell");
            }
            if code_given_to(own, rest).is_some_and(has_item) {
                return Err("in the code of an interpreter (pass it on as an argument)");
            }
            if self.may_have_input && may_run && reads_code(own, rest) {
                return Err("in text that an interpreter reads as code from its input");
            }
            // A name that is not spelled out, such as `$SHELL`, may be that of a shell.
            let is_shell = SHELLS.contains(&own);
            if !is_shell && !own.contains([HOLE, VARIABLE, BARE_VARIABLE, UNKNOWN]) {
                continue;
            }
            let runs_script = is_shell || may_run;
            match ShellInput::of(rest) {
                ShellInput::Script(Some(script)) if runs_script && has_item(script) => return Err(IN_SCRIPT),
                ShellInput::Script(script)
                    if is_shell && fills_in && script.is_none_or(|script| has_slot(script, program)) =>
                {
                    return Err(IN_SCRIPT);
                }
                ShellInput::Script(Some(script))
                    if runs_script && (is_in_variable || fills_in || rest.iter().any(has_item)) =>
                {
                    scripts.push(script.as_str());
                }
                ShellInput::Stream if self.may_have_input && may_run && (is_shell || program.len() == 1) => {
                    return Err(IN_STREAM);
                }
                _ => {}
            }
        }
        Ok(scripts)
    }

    /// Whether a word of the form `a=b` can be an assignment in it, and not just an argument.
    fn may_assign(&self) -> bool {
        let assigns = |name: &String| name == "export" || WRAPPERS.contains(&base_name(name));
        !self.prefix().is_empty() || self.program().first().is_some_and(assigns)
    }

    /// The assignments and keywords before its name.
    fn prefix(&self) -> &[String] {
        let is_prefix = |word: &&String| {
            PREFIXES.contains(&word.as_str()) || word.starts_with('-') || assigned_name(word).is_some()
        };
        &self.words[..self.words.iter().take_while(is_prefix).count()]
    }

    /// Its name and its arguments.
    fn program(&self) -> &[String] {
        &self.words[self.prefix().len()..]
    }
}

/// Whether text whose syntax was not followed names anything that could store or run an item.
pub(super) fn may_evaluate(text: &str) -> bool {
    let mut words = text.split(|c: char| c.is_whitespace() || ";&|()`".contains(c)).map(base_name);
    text.contains("$_") || words.any(|word| [SHELLS, EVALUATORS, READERS].iter().any(|names| names.contains(&word)))
}

/// Fails if `name` is a builtin that would evaluate an item among its `arguments`.
fn check_builtin(
    name: &str,
    arguments: &[String],
    is_in_variable: bool,
    has_item: &dyn Fn(&String) -> bool,
) -> Verdict {
    let has_any = arguments.iter().any(has_item);
    let mut after_v = arguments.iter().skip_while(|word| !word.starts_with("-v")).take(2);
    let is_refused = match name {
        // Arithmetic reads a variable by its bare name, and `declare -i` makes a later assignment arithmetic.
        _ if EVALUATORS.contains(&name) => has_any || is_in_variable,
        _ if READERS.contains(&name) => {
            has_any || arguments.iter().any(|word| EVALUATED_VARIABLES.contains(&word.as_str()))
        }
        "unset" | "wait" => has_any,
        "export" => has_any && arguments.iter().any(|word| assigned_name(word).is_none()),
        "test" | "[" => after_v.any(has_item),
        // As the format, an item could be the option `-v`.
        "printf" => arguments.first().is_some_and(has_item) || after_v.any(has_item),
        "[[" => is_in_variable,
        _ => false,
    };
    if is_refused { Err(IN_EVALUATOR) } else { Ok(()) }
}

/// Where a shell takes its commands from.
enum ShellInput<'a> {
    /// The first word after its options, since one of those is `-c`.
    Script(Option<&'a String>),
    File,
    /// Its standard input, or a pipe that is named as a file.
    Stream,
}

impl<'a> ShellInput<'a> {
    fn of(arguments: &'a [String]) -> Self {
        let mut words = arguments.iter();
        let mut letters = String::new();
        let operand = loop {
            match words.next() {
                Some(word) if word == "--" || word == "-" => break words.next(),
                // These take a file's name.
                Some(word) if word == "--rcfile" || word == "--init-file" => {
                    words.next();
                }
                Some(word) if word == "--command" => letters.push('c'),
                Some(word) if word.starts_with("--") => {}
                Some(word) if word.starts_with(['-', '+']) => {
                    letters.push_str(word);
                    // Each `o` and `O` takes the name of a setting.
                    for _ in word.matches(['o', 'O']) {
                        words.next();
                    }
                }
                // It may expand to options.
                Some(word)
                    if word.starts_with([BARE_VARIABLE, UNKNOWN]) && letters.contains('c') && words.len() > 0 => {}
                operand => break operand,
            }
        };
        if letters.contains('c') {
            Self::Script(operand)
        } else if letters.contains('s') || operand.is_none_or(|file| is_stream(file)) {
            Self::Stream
        } else {
            Self::File
        }
    }
}

/// Whether a file's name stands for a pipe, as `/dev/stdin` and `<(…)` do.
fn is_stream(file: &str) -> bool {
    file.starts_with('<') || file.starts_with("/dev/") || file.starts_with("/proc/")
}

/// The letters of `program`'s options for code, if it is an interpreter.
fn code_letters(program: &str) -> Option<&'static str> {
    let name = program.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    CODE_OPTIONS.iter().find(|(own, _)| *own == name).map(|(_, letters)| *letters)
}

/// Whether this word names the script or the module of an interpreter, after which all words are that one's own. The
/// value of an option, as in `-W ignore`, is not told from a script without an extension, which errs towards refusing.
fn begins_script(word: &str) -> bool {
    word == "-m" || (!word.starts_with('-') && word.contains(['.', '/', HOLE]) && !is_stream(word))
}

/// The word that `program` takes for code, if it is an interpreter and one of its options says so.
fn code_given_to<'a>(program: &str, arguments: &'a [String]) -> Option<&'a String> {
    let letters = code_letters(program)?;
    // Only `flock` has an operand before its option, and `env` takes no value but after its own options.
    let is_own = |word: &&String| match program {
        "flock" => true,
        "env" => word.starts_with('-'),
        _ => !begins_script(word),
    };
    arguments.iter().take_while(is_own).enumerate().find_map(|(place, word)| {
        let (option, attached) = match word.strip_prefix("--") {
            Some(long) => long.split_once('=').unwrap_or((long, "")),
            None => word.strip_prefix('-')?.split_once(|c| letters.contains(c)).map(|(_, rest)| ("eval", rest))?,
        };
        let is_code = ["command", "eval", "print", "split-string"].contains(&option);
        // `node -pe` has two such letters, and the code still follows.
        let is_attached = !attached.chars().all(|c| letters.contains(c));
        if !is_code {
            None
        } else if is_attached {
            Some(word)
        } else {
            arguments.get(place + 1)
        }
    })
}

/// Whether `program` is an interpreter that, with these words, takes its code from its input.
fn reads_code(program: &str, arguments: &[String]) -> bool {
    let is_interpreter = code_letters(program).is_some() && !WRAPPERS.contains(&program);
    let own = || arguments.iter().take_while(|word| *word != "-");
    is_interpreter && code_given_to(program, arguments).is_none() && !own().any(|word| begins_script(word))
}

/// Whether `find` or `xargs`, with these words, would put a name into `script`.
fn has_slot(script: &str, words: &[String]) -> bool {
    // With `-I` and no `{}`, the slot has a name of its own, which could be anywhere in the script.
    let names_own_slot =
        || words.iter().any(|word| word.starts_with("-I")) && !words.iter().any(|word| word.ends_with("{}"));
    script.contains("{}") || names_own_slot()
}

/// The variable that a word assigns to, if it has that form.
fn assigned_name(word: &str) -> Option<&str> {
    let (target, _) = word.split_once('=')?;
    let name = target.split(['[', '+']).next()?;
    let is_name = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    (is_name && !name.is_empty()).then_some(name)
}

fn base_name(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or(word)
}
