//! What a command would start in turn, as far as its words tell. It errs towards finding too much.

use depute_config::patterns::Word;

/// Programs whose arguments end in a command.
const WRAPPERS: &str = "builtin busybox command coproc doas env exec ionice nice nohup setsid stdbuf strace sudo time \
    timeout unshare xargs";
/// Programs whose arguments end in one operand and then a command.
const WRAPPERS_WITH_OPERAND: &str = "chroot chrt flock taskset";
const SHELLS: &str = "ash bash dash ksh sh su zsh";
/// How many words may be taken for the start of a wrapped command before it counts as unknown.
const MAX_GUESSES: usize = 8;

/// Something that a command starts.
pub(super) enum Inner {
    Command(Vec<Word>),
    Script(String),
}

/// What the command with these words may start. A program's path counts as starting the program of that name.
pub(super) fn inner(words: &[Word]) -> Vec<Inner> {
    let [Word::Literal(name), arguments @ ..] = words else { return Vec::new() };
    let is_among = |names: &str| names.split(' ').any(|known| known == name);
    if let Some((_, program)) = name.rsplit_once('/') {
        return vec![named(program, arguments)];
    }
    match name.as_str() {
        "env" if arguments.iter().filter_map(literal).any(|it| it.starts_with("-S") || it.starts_with("--split")) => {
            vec![anything()]
        }
        "xargs" => wrapped(&[arguments, &[Word::Dynamic]].concat(), 0),
        "eval" => vec![script(arguments)],
        "watch" => {
            let preamble = arguments.iter().take_while(|word| is_preamble(word)).count();
            vec![script(&arguments[preamble..])]
        }
        "trap" => arguments.chunks(1).take(2).map(script).collect(),
        "alias" => vec![anything()],
        "find" => executed_by_find(arguments),
        "git" => git_subcommand(arguments).map(|rest| named(name, rest)).into_iter().collect(),
        _ if is_among(WRAPPERS) => wrapped(arguments, 0),
        _ if is_among(WRAPPERS_WITH_OPERAND) => wrapped(arguments, 1),
        _ if is_among(SHELLS) => run_by_shell(arguments),
        _ => Vec::new(),
    }
}

/// Any word after an option may be its value or the command, so each such word starts a guess.
fn wrapped(arguments: &[Word], mut operands: usize) -> Vec<Inner> {
    let mut guesses = Vec::new();
    for (index, word) in arguments.iter().enumerate().filter(|(_, word)| !is_preamble(word)) {
        if guesses.len() == MAX_GUESSES {
            return vec![anything()];
        }
        guesses.push(Inner::Command(arguments[index..].into()));
        let may_be_a_value = arguments[..index].last().is_some_and(is_option);
        if may_be_a_value {
            continue;
        }
        // This word is surely the command, or may expand to it.
        if operands == 0 || *word == Word::Dynamic {
            break;
        }
        operands -= 1;
    }
    guesses
}

fn run_by_shell(arguments: &[Word]) -> Vec<Inner> {
    let takes_script = |word: &Word| is_option(word) && literal(word).is_some_and(|option| option.contains('c'));
    let mut operands = arguments.iter().filter(|word| !is_option(word)).peekable();
    if arguments.iter().any(takes_script) {
        operands.map(|word| script(std::slice::from_ref(word))).collect()
    } else if operands.peek().is_none_or(|word| **word == Word::Dynamic) {
        // The script comes from standard input, or from an expansion.
        vec![anything()]
    } else {
        Vec::new()
    }
}

fn executed_by_find(arguments: &[Word]) -> Vec<Inner> {
    let actions = arguments.split(|word| matches!(literal(word), Some("-exec" | "-execdir" | "-ok" | "-okdir")));
    let command = |action: &[Word]| {
        let words = action.iter().take_while(|word| !matches!(literal(word), Some(";" | "+")));
        let filled = |word: &Word| if literal(word) == Some("{}") { Word::Dynamic } else { word.clone() };
        Inner::Command(words.map(filled).collect())
    };
    actions.skip(1).map(command).collect()
}

/// The words from the subcommand on, if options stand before it.
fn git_subcommand(arguments: &[Word]) -> Option<&[Word]> {
    let mut rest = arguments;
    while let Some(option) = rest.first().filter(|word| is_option(word)).and_then(literal) {
        let takes_value = ["-C", "-c", "--git-dir", "--work-tree", "--namespace"].contains(&option);
        rest = rest.get(1 + usize::from(takes_value)..)?;
    }
    (rest.len() < arguments.len()).then_some(rest)
}

fn script(words: &[Word]) -> Inner {
    match words.iter().map(literal).collect::<Option<Vec<_>>>() {
        Some(texts) => Inner::Script(texts.join(" ")),
        None => anything(),
    }
}

fn named(program: &str, arguments: &[Word]) -> Inner {
    Inner::Command([&[Word::Literal(program.into())], arguments].concat())
}

/// A command that could be any.
fn anything() -> Inner {
    Inner::Command(vec![Word::Dynamic])
}

/// Whether a word is an option, an assignment or a number, none of which names a command.
fn is_preamble(word: &Word) -> bool {
    let is_number = |text: &str| text.trim_end_matches(['s', 'm', 'h', 'd']).parse::<f64>().is_ok();
    is_option(word) || literal(word).is_some_and(|text| text.contains('=') || is_number(text))
}

fn is_option(word: &Word) -> bool {
    literal(word).is_some_and(|text| text.starts_with('-'))
}

pub(crate) fn literal(word: &Word) -> Option<&str> {
    if let Word::Literal(text) = word { Some(text) } else { None }
}
