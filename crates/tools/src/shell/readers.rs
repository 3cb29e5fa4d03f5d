//! Tells the commands that only read, by their words.
//!
//! Two kinds can run though no rule names them, and they are safe for different reasons:
//!
//! 1. A *filter* runs beside an allowed command, with that one's rights. So each of its options must be known to be
//!    harmless, and it may name no file.
//! 2. Any other reader runs only in a line that has nothing else, and the sandbox then lets that line change nothing.
//!    Its words are checked only so that it starts no other program, and so that `find -delete` is asked about
//!    instead of failing.

use std::path::Path;

use depute_config::patterns::Word;
use depute_llm::{Reach, SimpleCommand};

use crate::bash::wrappers::literal;

/// Each filter, its options without a value, those with one, and how many words it takes that are not files.
const FILTERS: [(&str, &str, &str, usize); 14] = [
    ("cat", "Anv", "", 0),
    ("cut", "s", "bcdf", 0),
    ("echo", "en", "", usize::MAX),
    ("grep", "EFGHPabchinoqsvwx", "ABCem", 1),
    ("head", "", "cn", 0),
    ("nl", "", "bw", 0),
    ("pwd", "LP", "", 0),
    ("sort", "Vbdfghnrsu", "kt", 0),
    ("tac", "", "", 0),
    ("tail", "", "cn", 0),
    ("tr", "cds", "", 2),
    ("true", "", "", 0),
    ("uniq", "cdiu", "fsw", 0),
    ("wc", "Lclmw", "", 0),
];
const LONG_FILTER_OPTIONS: [&str; 6] =
    ["--bytes", "--color", "--ignore-case", "--invert-match", "--line-buffered", "--lines"];

/// Programs that no argument can make run another of the caller's choice.
const INERT: &str = "basename cat cd cmp comm cut diff dirname du echo egrep file grep head jq ls nl pwd readlink \
    realpath stat tac tail tr true wc which";
/// Programs that only read unless an argument begins in one of these ways. GNU and git take abbreviations.
const GUARDED: [(&str, &[&str]); 4] = [
    ("find", &["-delete", "-exec", "-fls", "-fprint", "-ok"]),
    ("rg", &["--hostname-bin", "--pre"]),
    ("sort", &["--co", "--o", "-o"]),
    ("tree", &["-R", "-o"]),
];

/// Where other people's and programs' files lie. The disk is not asked, so a line is judged the same each time.
const ELSEWHERE: [&str; 8] = ["/home", "/media", "/mnt", "/root", "/run", "/srv", "/tmp", "/var"];

const GIT_ON_NAMES: &str = "check-ignore describe ls-files merge-base rev-parse show-ref";
const GIT_ON_CONTENTS: &str = "blame cat-file diff grep log ls-tree rev-list shortlog show";
const GIT_ACTING: [&str; 4] = ["--ext-", "--help", "--op", "--ou"];
/// `branch`, `remote` and `tag` only list if they are given nothing else.
const GIT_LISTING: &str = "--all --list --remotes --show-current --verbose -a -l -r -v -vv";

/// Marks the readers among the commands of one line. `project` is the folder that they may read.
pub(super) fn mark(commands: &mut [SimpleCommand], project: &Path) {
    let reach_of = |command: &SimpleCommand| match command {
        SimpleCommand::Plain(words) => reach(words, project),
        _ => None,
    };
    let is_implied = |command: &SimpleCommand| matches!(command, SimpleCommand::Implied(_));
    let only_reads = commands.iter().all(|command| is_implied(command) || reach_of(command).is_some());
    for command in commands {
        if let Some(reach) = reach_of(command).filter(|&reach| only_reads || reach == Reach::Input) {
            *command = SimpleCommand::Reader(command.words().into(), reach);
        }
    }
}

/// How far the command reads, or `None` if it may do more than read.
fn reach(words: &[Word], project: &Path) -> Option<Reach> {
    let (Word::Literal(program), rest) = words.split_first()? else { return None };
    // An expansion could give any option.
    let arguments: Option<Vec<_>> = rest.iter().map(literal).collect();
    if arguments.as_ref().is_some_and(|arguments| is_filter(program, arguments)) {
        return Some(Reach::Input);
    }
    // The sandbox would refuse it. As an ordinary command, it can be approved.
    let is_elsewhere = |path: &Path| !path.starts_with(project) && ELSEWHERE.iter().any(|top| path.starts_with(top));
    if rest.iter().filter_map(literal).any(|word| is_elsewhere(word.as_ref())) {
        return None;
    }
    if is_among(INERT, program) {
        return Some(Reach::Files);
    }
    match (program.as_str(), arguments?.as_slice()) {
        ("git", arguments) => reach_of_git(arguments),
        ("sed", ["-n", script, files @ ..]) if prints_lines(script) => {
            (!begins_any(files, &["-"])).then_some(Reach::Files)
        }
        (_, arguments) => {
            let (_, acting) = GUARDED.iter().find(|(name, _)| name == program)?;
            (!begins_any(arguments, acting)).then_some(Reach::Files)
        }
    }
}

/// Whether the command reads only its input: every option is known, and no word is left over to name a file.
fn is_filter(program: &str, arguments: &[&str]) -> bool {
    if let ("sed", ["-n", script]) = (program, arguments) {
        return prints_lines(script);
    }
    let Some(&(_, flags, valued, mut operands)) = FILTERS.iter().find(|(name, ..)| *name == program) else {
        return false;
    };
    let mut arguments = arguments.iter();
    let mut given_operands = 0;
    while let Some(argument) = arguments.next() {
        let name = argument.split('=').next().unwrap_or_default();
        let Some(letters) = argument.strip_prefix('-').filter(|letters| !letters.is_empty() && program != "echo")
        else {
            given_operands += 1;
            continue;
        };
        // Only a number alone is a count. In `head -9c x`, the `c` takes no value, and `x` is a file.
        if letters.bytes().all(|byte| byte.is_ascii_digit()) {
            continue;
        }
        let mut rest = letters.trim_start_matches(|letter| flags.contains(letter)).chars();
        match rest.next() {
            None => {}
            Some(letter) if valued.contains(letter) => {
                // With `-e` for its pattern, grep takes every other word for a file.
                if letter == 'e' {
                    operands = 0;
                }
                // The value is the rest of this word, or else the next word.
                if rest.as_str().is_empty() {
                    arguments.next();
                }
            }
            Some(_) if LONG_FILTER_OPTIONS.contains(&name) => {}
            Some(_) => return false,
        }
    }
    given_operands <= operands
}

/// Whether a script for sed is like `10,20p`. Others can write files and run programs.
fn prints_lines(script: &str) -> bool {
    script.ends_with('p') && script.chars().all(|c| c.is_ascii_digit() || ",;$p".contains(c))
}

fn reach_of_git(arguments: &[&str]) -> Option<Reach> {
    let has_short = |rest: &[&str], letter| {
        rest.iter().any(|it| it.starts_with('-') && !it.starts_with("--") && it.contains(letter))
    };
    match arguments {
        ["--no-pager", rest @ ..] | ["-C", _, rest @ ..] => reach_of_git(rest),
        // `git grep -O` names a program to run.
        [_, rest @ ..] if begins_any(rest, &GIT_ACTING) || has_short(rest, 'O') => None,
        ["status", rest @ ..] if has_short(rest, 'v') || begins_any(rest, &["--v"]) => Some(Reach::History),
        ["status", ..] => Some(Reach::Files),
        ["branch" | "remote" | "tag", rest @ ..] => {
            rest.iter().all(|it| is_among(GIT_LISTING, it)).then_some(Reach::Files)
        }
        [name, ..] if is_among(GIT_ON_NAMES, name) => Some(Reach::Files),
        [name, ..] if is_among(GIT_ON_CONTENTS, name) => Some(Reach::History),
        _ => None,
    }
}

fn begins_any(arguments: &[&str], starts: &[&str]) -> bool {
    arguments.iter().any(|argument| starts.iter().any(|start| argument.starts_with(start)))
}

fn is_among(names: &str, name: &str) -> bool {
    names.split_ascii_whitespace().any(|known| known == name)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bash::parse;

    /// The reach of each command that is written in each of the `lines`.
    #[track_caller]
    fn check(lines: &[&str], expected: &[Option<Reach>]) {
        for line in lines {
            let mut commands = parse::commands(line).unwrap();
            mark(&mut commands, "/srv/app".as_ref());
            let written = commands.iter().filter(|command| !matches!(command, SimpleCommand::Implied(_)));
            let reach =
                |command: &SimpleCommand| if let SimpleCommand::Reader(_, it) = command { Some(*it) } else { None };
            assert_eq!(written.map(reach).collect::<Vec<_>>(), expected, "{line}");
        }
    }

    #[test]
    fn a_filter_may_follow_any_command() {
        let filters = ["tail -20", "tail -n +5", "grep -iA3 'a b'", "grep -e a -e b", "sort -k2 -rn", "sed -n 1,9p"];
        for filter in filters {
            check(&[&format!("make 2>&1 | {filter}")], &[None, Some(Reach::Input)]);
        }
    }

    #[test]
    fn beside_another_command_nothing_that_can_name_a_file_is_a_reader() {
        let others = [
            "tail x",
            "tail -n 1 x",
            "tail -- x",
            "head -9c x",
            "grep a x",
            "grep -v - x",
            "grep -- -1 x",
            "grep a -e b",
            "grep -r a",
            "grep -f x",
            "grep --file=x",
            "sort -ro x",
            "sort --compress-program=x",
            "uniq - x",
            "wc --files0-from=x",
            "tail $A",
            "tee x",
            "sed -n 1e",
            "ls",
            "git status",
        ];
        for other in others {
            check(&[&format!("make | {other}")], &[None, None]);
        }
    }

    #[test]
    fn a_line_of_readers_may_read_files_and_history() {
        let lines = [
            "ls -la *.rs",
            "cat /srv/app/a",
            "grep -r /api/ .",
            "find . -name '*.c'",
            "sed -n 1,9p a",
            "git status -sb",
        ];
        check(&lines, &[Some(Reach::Files)]);
        check(&["git --no-pager log -p", "git status -sv", "git -C a diff"], &[Some(Reach::History)]);
        check(&["cd a && git diff | head"], &[Some(Reach::Files), Some(Reach::History), Some(Reach::Input)]);
    }

    #[test]
    fn what_writes_runs_a_program_or_looks_elsewhere_is_no_reader() {
        let lines = [
            "ls > a",
            "A=1 ls",
            "./ls",
            "cat /var/log/a",
            "find . -delete",
            "find . -exec a ';'",
            "find *",
            "rg --pre=a b",
            "sort -o a b",
            "sed -i 1p a",
            "sed -n 1p a -i",
            "sed -n '1e a' b",
            "git -c core.pager=a log",
            "git commit",
            "git diff --output=a",
            "git grep -nOa b",
            "git branch new",
            "git $A",
            "printf -v PATH a",
        ];
        check(&lines, &[None]);
    }
}
