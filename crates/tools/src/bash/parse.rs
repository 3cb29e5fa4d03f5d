//! Finds the simple commands in a bash command line.
//!
//! A command is `Plain` only if every part of it is of a kind known to be harmless. Where the grammar is known to
//! read a text otherwise than bash does, the whole line counts as not understood.

use std::{cell::Cell, ops::ControlFlow};

use depute_config::patterns::Word;
use depute_llm::SimpleCommand;
use tree_sitter::{Node, ParseOptions, ParseState, Parser, Tree};

use super::{
    MAX_COMMAND_BYTES,
    wrappers::{Inner, inner},
};

const MAX_NESTING: usize = 200;
/// A round is a hundred parser steps. This is enough for some thousands of words. A here-document counts as one.
const MAX_ROUNDS: usize = 100;
/// How many commands, in all, may be found inside other commands' arguments.
const MAX_IMPLIED: usize = 256;
/// Stands for a range that is no part of the script. No check takes a backquote for harmless, so that fails closed.
const UNREADABLE: &str = "`";

/// The commands of `script`, or `None` if it is not understood.
pub(crate) fn commands(script: &str) -> Option<Vec<SimpleCommand>> {
    let mut found = written(script)?;
    let most = found.len() + MAX_IMPLIED;
    // What a command starts is added to the list, and so is searched in its turn.
    let mut next = 0;
    while let Some(command) = found.get(next) {
        for inner in inner(command.words()) {
            match inner {
                Inner::Command(words) => found.push(SimpleCommand::Implied(words)),
                Inner::Script(script) => {
                    let commands = written(&script).unwrap_or_else(|| vec![SimpleCommand::unknown()]);
                    found.extend(commands.iter().map(|command| SimpleCommand::Implied(command.words().into())));
                }
            }
        }
        if found.len() > most {
            return None;
        }
        next += 1;
    }
    Some(found)
}

/// The commands that stand in the text itself.
fn written(script: &str) -> Option<Vec<SimpleCommand>> {
    let tree = parse(script).filter(|tree| !tree.root_node().has_error())?;
    let mut reader = Reader { script, found: Vec::new() };
    reader.visit(tree.root_node(), false, 0)?;
    Some(reader.found)
}

/// Parses with a bounded amount of work, or not at all.
fn parse(script: &str) -> Option<Tree> {
    const CHUNK: usize = 256;
    if script.len() > MAX_COMMAND_BYTES {
        return None;
    }
    let mut parser = Parser::new();
    parser.set_language(&tree_sitter_bash::LANGUAGE.into()).ok()?;
    // Some texts make the grammar scan far ahead at every token.
    let reads_left = Cell::new(script.len() / 4 + 1000);
    let mut read = |offset: usize, _| {
        reads_left.set(reads_left.get().saturating_sub(1));
        let end = script.floor_char_boundary(offset + CHUNK);
        script.as_bytes().get(offset..end).unwrap_or_default()
    };
    // Recovering from an error takes time in the square of the steps so far, and cannot be interrupted.
    let mut rounds = 0..MAX_ROUNDS;
    let mut progress = |state: &ParseState| match rounds.next() {
        Some(_) if !state.has_error() && reads_left.get() > 0 => ControlFlow::Continue(()),
        _ => ControlFlow::Break(()),
    };
    parser.parse_with_options(&mut read, None, Some(ParseOptions::new().progress_callback(&mut progress)))
}

struct Reader<'a> {
    script: &'a str,
    found: Vec<SimpleCommand>,
}

impl<'a> Reader<'a> {
    /// `loaded` says that something around the node does more than its words say.
    fn visit(&mut self, node: Node, loaded: bool, depth: usize) -> Option<()> {
        if depth > MAX_NESTING || self.is_misread(node) {
            return None;
        }
        let loaded_inside = match node.kind() {
            "comment" => return Some(()),
            "program" | "list" | "pipeline" => loaded,
            "redirected_statement" if node.child_by_field_name("body").is_some() => {
                let mut redirects = children(node).into_iter().skip(1);
                loaded || !redirects.all(|redirect| self.is_harmless_redirect(redirect))
            }
            "command" => {
                let command = self.command(node, loaded);
                self.found.push(command);
                true
            }
            "declaration_command" | "unset_command" | "test_command" => {
                let name = Word::Literal(self.text(node.child(0)?).into());
                self.found.push(SimpleCommand::Loaded(vec![name, Word::Dynamic]));
                true
            }
            _ => {
                // An assignment or a loop may hold no command, and must still match no pattern.
                if !loaded && node.is_named() && node.kind() != "file_redirect" {
                    self.found.push(SimpleCommand::Loaded(Vec::new()));
                }
                true
            }
        };
        // Each `&&` nests the list so far one level deeper, which is no real nesting.
        let mut pending = children(node);
        pending.reverse();
        while let Some(child) = pending.pop() {
            if child.kind() == "list" && node.kind() == "list" && !self.is_misread(child) {
                pending.extend(children(child).into_iter().rev());
            } else if !self.is_quoted_document(node, child) {
                self.visit(child, loaded_inside, depth + 1)?;
            }
        }
        Some(())
    }

    fn command(&self, node: Node, mut loaded: bool) -> SimpleCommand {
        let mut words = Vec::new();
        for part in children(node) {
            match part.kind() {
                "file_redirect" => loaded |= !self.is_harmless_redirect(part),
                "variable_assignment" | "herestring_redirect" => loaded = true,
                _ => {
                    let word = self.word(part, 0);
                    loaded |= word.is_none();
                    words.push(word.unwrap_or(Word::Dynamic));
                }
            }
        }
        if loaded { SimpleCommand::Loaded(words) } else { SimpleCommand::Plain(words) }
    }

    /// What a word comes to, or `None` if expanding it could run or assign something.
    fn word(&self, node: Node, depth: usize) -> Option<Word> {
        let text = self.text(node);
        let is_fixed = match node.kind() {
            "raw_string" | "string_content" | "\"" | "==" => true,
            "word" | "number" if node.child_count() == 0 => !expands(text),
            "simple_expansion" | "brace_expression" | "ansi_c_string" => false,
            "expansion" if text.bytes().skip(2).all(|b| b.is_ascii_alphanumeric() || b"_}".contains(&b)) => false,
            "$" if node.parent()?.kind() == "string" => true,
            "command_name" | "concatenation" | "string" if depth < 4 => {
                let parts: Option<Vec<_>> = children(node).into_iter().map(|it| self.word(it, depth + 1)).collect();
                !parts?.contains(&Word::Dynamic)
            }
            _ => return None,
        };
        if !is_fixed {
            return Some(Word::Dynamic);
        }
        // Only the whole word is unquoted. Of a part, the caller needs to know only that it is fixed.
        if depth > 0 {
            return Some(Word::Literal(String::new()));
        }
        let [word] = <[String; 1]>::try_from(shlex::split(text)?).ok()?;
        Some(Word::Literal(word))
    }

    /// Whether a redirection only joins outputs or involves `/dev/null`.
    fn is_harmless_redirect(&self, node: Node) -> bool {
        let text = self.text(node).trim_start_matches(['0', '1', '2']);
        let (operator, target) = text.split_at(text.find(|c| !"<>&".contains(c)).unwrap_or(0));
        matches!((operator, target.trim_start()), (">&", "1" | "2") | ("<" | ">" | ">>" | "&>" | "&>>", "/dev/null"))
    }

    fn is_quoted_document(&self, parent: Node, node: Node) -> bool {
        let is_quoted = |part: &Node| part.kind() == "heredoc_start" && self.text(*part).contains(['\'', '"', '\\']);
        node.kind() == "heredoc_body" && children(parent).iter().any(is_quoted)
    }

    /// Whether bash could read the node's own text otherwise than the grammar did.
    fn is_misread(&self, node: Node) -> bool {
        let text = self.text(node);
        let parts = children(node);
        let hides_command = |text: &str| unescaped(text).any(|(at, c)| c == '`' || text[at..].starts_with("$("));
        let count = |field| node.children_by_field_name(field, &mut node.walk()).count();
        match node.kind() {
            "program" | "list" | "pipeline" => !self.gaps(node, &parts).all(|gap| is_blank(gap, " \t\n")),
            "command" | "redirected_statement" => {
                let touch = |pair: &[Node]| pair[0].end_byte() == pair[1].start_byte();
                let splits_word = |pair: &[Node]| touch(pair) && !self.text(pair[1]).starts_with(['<', '>', '&']);
                parts.windows(2).any(splits_word) || !self.gaps(node, &parts).all(|gap| is_blank(gap, " \t"))
            }
            "concatenation" | "command_name" => self.gaps(node, &parts).any(|gap| !gap.is_empty()),
            "simple_expansion" => text.contains(|c: char| c.is_whitespace() || c == '\\'),
            "comment" => self.script[..node.start_byte()].ends_with(|c| !" \t\n;".contains(c)),
            // The grammar takes the arguments that follow a redirection for part of it.
            "file_redirect" => count("destination") > 1 || !self.gaps(node, &parts).all(|gap| is_blank(gap, " \t")),
            "heredoc_redirect" => count("argument") > 0,
            "command_substitution" => text.starts_with('`') && text.contains('\\'),
            "word" => hides_command(text) || text.contains("\\\n") || unescaped(text).any(|(_, c)| c == '\n'),
            "string" => text.contains("$\\\n") || text.contains("$[") || self.gaps(node, &parts).any(hides_command),
            "string_content" | "heredoc_body" | "heredoc_content" | "regex" | "extglob_pattern" => {
                self.gaps(node, &parts).any(hides_command)
            }
            _ => false,
        }
    }

    /// The text of a node that none of its `parts` covers.
    fn gaps(&self, node: Node, parts: &[Node]) -> impl Iterator<Item = &'a str> {
        let whole = if node.kind() == "program" { 0..self.script.len() } else { node.byte_range() };
        let starts = [whole.start].into_iter().chain(parts.iter().map(Node::end_byte));
        let ends = parts.iter().map(Node::start_byte).chain([whole.end]);
        starts.zip(ends).map(|(start, end)| self.script.get(start..end).unwrap_or(UNREADABLE))
    }

    fn text(&self, node: Node) -> &'a str {
        self.script.get(node.byte_range()).unwrap_or(UNREADABLE)
    }
}

fn children(node: Node) -> Vec<Node> {
    node.children(&mut node.walk()).collect()
}

/// Whether a gap only separates words. A line continuation with no space before it joins them instead.
fn is_blank(gap: &str, blanks: &str) -> bool {
    gap.replace(" \\\n", "").chars().all(|c| blanks.contains(c))
}

/// Whether unquoted text holds a glob, a brace, a tilde or a `$` that bash would act on.
fn expands(text: &str) -> bool {
    let starts_path = |at: usize| at == 0 || text[..at].ends_with(['=', ':']);
    unescaped(text).any(|(at, c)| "*?[{$".contains(c) || (c == '~' && starts_path(at)))
}

/// The characters that no backslash quotes, with their offsets.
fn unescaped(text: &str) -> impl Iterator<Item = (usize, char)> {
    let mut quoted = false;
    text.char_indices().filter(move |&(_, c)| {
        let was_quoted = quoted;
        quoted = !was_quoted && c == '\\';
        !was_quoted && !quoted
    })
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, sample::select};

    use super::*;

    /// `expected` lists the commands: `!` marks a loaded one, `>` an implied one, and `?` a dynamic word.
    fn check(script: &str, expected: &str) {
        let show = |command: &SimpleCommand| {
            let mark = match command {
                SimpleCommand::Plain(_) | SimpleCommand::Reader(..) => "",
                SimpleCommand::Loaded(_) => "!",
                SimpleCommand::Implied(_) => ">",
            };
            let words = command.words().iter().map(|word| if let Word::Literal(text) = word { text } else { "?" });
            format!("{mark}{}", words.collect::<Vec<_>>().join(","))
        };
        let found = commands(script).unwrap_or_else(|| vec![SimpleCommand::unknown()]);
        assert_eq!(found.iter().map(show).collect::<Vec<_>>().join(" "), expected, "{script:.80}");
    }

    #[test]
    fn lists_and_pipelines_come_apart_and_quotes_come_off() {
        check("a 1 && b 'x y' | c \"z$\"; d\\e &\nf # g", "a,1 b,x y c,z$ de f");
        check("cargo test \\\n  -p x 2>&1 | tail -n 5 >/dev/null", "cargo,test,-p,x tail,-n,5");
        check("git log HEAD~2 --format='%h $(x)' \"a\nb\" ''", "git,log,HEAD~2,--format=%h $(x),a\nb,");
        check(&["a"; 500].join(" && "), &["a"; 500].join(" "));
    }

    #[test]
    fn globs_and_variables_are_dynamic_words() {
        check("ls *.rs $A \"${B}c\" ~/x {a,b} \\* '*'", "ls,?,?,?,?,?,*,*");
    }

    #[test]
    fn whatever_does_more_than_its_words_is_loaded() {
        check("a $(b) `c`", "!a,?,? !b !c");
        check("a <(b)", "!a,? !b");
        check("a > f; a < f; a >& f; A=1 a", "!a !a !a !a");
        check("a ${x:=1}; a $((x))", "!a,? !a,?");
        check("PATH=.; a", "! a");
        check("> f; a", "! a");
        check("export A=1", "!export,?");
        check("for x in 1; do a; done; f() { b; }", "! !a ! !b");
        check("cat <<'E' | b\n$(x) `y`\nE", "!cat !b");
        check("cat <<E\n$(x)\nE", "!cat !x");
    }

    #[test]
    fn a_command_that_another_would_start_is_implied() {
        check("/bin/rm x", "/bin/rm,x >rm,x");
        check("env A=1 timeout 5 rm x", "env,A=1,timeout,5,rm,x >timeout,5,rm,x >rm,x");
        check("sudo -u me rm *", "sudo,-u,me,rm,? >me,rm,? >rm,?");
        check("xargs rm", "xargs,rm >rm,?");
        check("find . -exec rm {} +", "find,.,-exec,rm,?,+ >rm,?");
        check("bash -ec 'a; rm x'", "bash,-ec,a; rm x >a >rm,x");
        check("eval rm x", "eval,rm,x >rm,x");
        check("a | sh; eval $A", "a sh eval,? >? >?");
        check("git -C x push", "git,-C,x,push >git,push");
    }

    #[test]
    fn what_is_broken_huge_or_read_otherwise_by_bash_is_unknown() {
        let deep = format!("{}a{}", "$(".repeat(20_000), ")".repeat(20_000));
        let texts = ["a 'b", "r\\\nm x", "git >/dev/null push", "cat <<E\n`x`\nE", "a\rb", "a `b \\`c\\``"];
        for script in texts.into_iter().chain([
            &*deep,
            &"a ".repeat(70_000),
            &"env ".repeat(1000),
            &"a|".repeat(20_000),
            &"a=(".repeat(30_000),
            &"(\"".repeat(50_000),
        ]) {
            check(script, "!?");
        }
    }

    const PIECES: [&str; 34] = [
        "a", "b", "c1", " ", " ", " ", " a ", "\t", "\n", "\r", ";", " && ", "'", "\"", "\\", "#", "$", "`", "(", ")",
        "{", "}", "=", "2", "-", "!", "é", "''", "\"b\"", " 2>&1", "\\\n", "$(b)", ",", "]",
    ];

    /// The words of each command, if all are plain and literal.
    fn predicted(script: &str) -> Option<Vec<String>> {
        let text = |word| if let Word::Literal(text) = word { Some(text + "\0") } else { None };
        let plain =
            |it| if let SimpleCommand::Plain(words) = it { words.into_iter().map(text).collect() } else { None };
        commands(script)?.into_iter().map(plain).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn bash_runs_only_the_commands_of_a_plain_line(pieces in prop::collection::vec(select(&PIECES[..]), 0..8)) {
            let script = format!("a {}", pieces.concat());
            let Some(mut expected) = predicted(&script) else { return Ok(()) };
            let logger = r#"PATH=/nowhere; command_not_found_handle() { printf '%s\0' "$@" $'\1'; }"#;
            let ran = std::process::Command::new("bash").arg("-c").arg(format!("{logger}\n{script}")).output()?;
            for command in String::from_utf8(ran.stdout)?.split_terminator("\x01\0") {
                let position = expected.iter().position(|expected| expected == command);
                prop_assert!(position.is_some(), "{script:?} ran {command:?}, not {expected:?}");
                expected.remove(position.unwrap());
            }
            // Status 2 is a syntax error, at which bash stops.
            prop_assert!(expected.is_empty() || ran.status.code() == Some(2), "{script:?} left out {expected:?}");
        }
    }
}
