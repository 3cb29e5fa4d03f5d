//! Finds the scripts that a command runs.
//!
//! A hook runs in the sandbox, so a file that its line only hands to a program, as in `ruff check app.py`, is the agents'
//! to change. Other programs run unconfined, so every file that they name counts too (`named`).

mod named;

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use depute_config::patterns::Word;

use crate::{dependencies::is_dependency, hook_scripts::HookScripts, paths::real_or_given, setup::Places};

const SHELLS: [&str; 6] = ["bash", "dash", "fish", "ksh", "sh", "zsh"];
/// Their first operand is a script, whatever its name. Versions, as in `python3.12`, are left off.
const INTERPRETERS: [&str; 10] = [".", "lua", "node", "perl", "php", "pwsh", "pypy", "python", "ruby", "source"];
/// Their first operand is a script if it looks like a file. It may also be a subcommand or another program.
const RUNNERS: [&str; 14] =
    ["bun", "bundle", "bunx", "deno", "go", "npx", "pdm", "pipenv", "pnpm", "poetry", "ts-node", "tsx", "uv", "yarn"];
/// They take their program or their patterns from the file after `-f`.
const FILTERS: [&str; 6] = ["awk", "gawk", "grep", "jq", "make", "sed"];
/// They make a runner start its script in another folder.
const FOLDER_OPTIONS: [&str; 3] = ["--cwd", "--dir", "--directory"];

/// Stands for the home folder while a line is parsed, since the real path could need quoting.
const HOME: &str = "/HOME-OF-THE-USER";

/// What a hook's `line` runs when it is started in `folder`, which is a real path.
#[cfg(feature = "shell")]
pub(crate) fn of_hook(line: &str, folder: &Path, places: &Places) -> HookScripts {
    let mut search = Search::new(folder, places);
    search.line(&with_known_variables(line));
    // The parser could not name all that is run, so the line's words are guessed at.
    if search.is_unsure || search.is_unparsed {
        for file in named::files(named::rough_words(line), folder) {
            let Some(name) = file.strip_prefix(folder).ok().and_then(Path::to_str) else { continue };
            // What stands before the slash in `$(git rev-parse --show-toplevel)/x.sh` is taken for the folder.
            let is_below_unknown = line.contains(&format!("/{name}"));
            let is_output = name.contains('>') || name.starts_with("dev/") || super::is_log(&file, super::Kind::File);
            if (is_below_unknown || search.is_unparsed) && !is_output {
                search.add(file);
            }
        }
    }
    search.found
}

/// The files that an unconfined shell's `line` runs or names when it is started in `folder`.
pub(super) fn of_line(line: &str, folder: &Path, places: &Places) -> BTreeSet<PathBuf> {
    let mut search = Search::new(folder, places);
    search.line(&with_known_variables(line));
    search.into_files([line])
}

/// The files that an unconfined program runs or names, when it is given these words with no shell in between.
pub(super) fn of_program<'w>(
    words: impl IntoIterator<Item = &'w String>,
    folder: &Path,
    places: &Places,
) -> BTreeSet<PathBuf> {
    let mut search = Search::new(folder, places);
    let words: Vec<_> = words.into_iter().map(String::as_str).collect();
    search.command(&words.iter().map(|&word| Word::Literal(word.into())).collect::<Vec<_>>());
    search.into_files(words)
}

/// `line` with stand-ins for the variables whose values are known, so that the parser takes their words as literal.
fn with_known_variables(line: &str) -> String {
    let mut line = format!(" {line}").replace(" ~/", &format!(" {HOME}/"));
    for (name, value) in [("CLAUDE_PROJECT_DIR", "."), ("PWD", "."), ("HOME", HOME)] {
        line = line.replace(&format!("${{{name}}}"), value).replace(&format!("${name}"), value);
    }
    line
}

struct Search<'a> {
    places: &'a Places,
    /// Where a relative path may start: the hook's folder, and each that a `cd` may have led to.
    starts: Vec<PathBuf>,
    /// Whether something is run whose name only the shell can work out.
    is_unsure: bool,
    /// Whether some of it was not understood, so that any file which it names may be run.
    is_unparsed: bool,
    found: HookScripts,
    /// The literal words of all its commands, in order.
    words: Vec<String>,
    /// What Python starts a package by, which is all that counts of one outside a hook.
    main_modules: Vec<PathBuf>,
}

impl<'a> Search<'a> {
    fn new(folder: &Path, places: &'a Places) -> Self {
        Self {
            places,
            starts: vec![folder.into()],
            is_unsure: false,
            is_unparsed: false,
            found: HookScripts::default(),
            words: Vec::new(),
            main_modules: Vec::new(),
        }
    }

    /// The files that are run or named. The `written` texts may hold lines that only the program itself reads as such.
    fn into_files<'w>(self, written: impl IntoIterator<Item = &'w str>) -> BTreeSet<PathBuf> {
        let folder = &self.starts[0];
        let mut files = named::files(self.words.iter().map(String::as_str), folder);
        files.extend(named::files(written.into_iter().flat_map(named::rough_words), folder));
        // A server's package is often the very project that agents are to work on.
        files.extend(self.found.scripts.into_iter().filter(|script| !script.is_dir()));
        files.extend(self.main_modules);
        files
    }

    /// There is no parser without the `shell` feature.
    #[cfg(not(feature = "shell"))]
    fn line(&mut self, _: &str) {
        self.is_unparsed = true;
    }

    #[cfg(feature = "shell")]
    fn line(&mut self, line: &str) {
        match crate::bash::parse::commands(line) {
            Some(commands) => {
                let meant: Vec<_> = commands.iter().filter(|command| !self.is_only_an_operand(command)).collect();
                for command in meant {
                    self.command(command.words());
                }
            }
            None => self.is_unparsed = true,
        }
    }

    /// Any word after a wrapper may be its program. In `timeout 60 pytest tests/a.py`, the last is not.
    #[cfg(feature = "shell")]
    fn is_only_an_operand(&self, command: &depute_llm::SimpleCommand) -> bool {
        use std::os::unix::fs::PermissionsExt;
        const EXECUTABLE: u32 = 0o111;

        let depute_llm::SimpleCommand::Implied(words) = command else { return false };
        let Some(Word::Literal(first)) = words.first() else { return false };
        let could_be_run = |path: &PathBuf| match path.metadata() {
            Ok(found) => found.is_file() && found.permissions().mode() & EXECUTABLE != 0,
            Err(_) => first.starts_with(['.', '/']),
        };
        first.contains('/') && !self.paths(first).iter().any(could_be_run)
    }

    fn command(&mut self, words: &[Word]) {
        for word in words {
            if let Word::Literal(text) = word {
                self.words.push(text.clone());
            }
        }
        let Some((program, arguments)) = words.split_first() else { return };
        let Some(program) = self.literal(program) else { return };
        if program.contains('/') {
            self.script(program);
        }
        match (plain_name(program), arguments) {
            ("cd", [Word::Literal(folder)]) => self.enter(folder),
            (name, _) if FILTERS.contains(&name) => {
                let takes_file = |word: &Word| matches!(word, Word::Literal(option) if option == "-f");
                for [_, file] in arguments.array_windows().filter(|[option, _]| takes_file(option)) {
                    if let Some(file) = self.literal(file) {
                        self.script(file);
                    }
                }
            }
            (name, _) if runs_scripts(name) => self.interpreter(name, arguments),
            _ => {}
        }
    }

    fn enter(&mut self, folder: &str) {
        let last = self.paths(folder).pop();
        self.starts.extend(last);
    }

    /// Finds what the interpreter or runner `name` runs: a script, a module, a line of its own, or another interpreter.
    fn interpreter(&mut self, name: &str, arguments: &[Word]) {
        let is_python = matches!(name, "python" | "pypy" | "uv");
        let mut follows_option = false;
        let mut follows_folder_option = false;
        for (index, word) in arguments.iter().enumerate() {
            let Some(word) = self.literal(word) else { return };
            let is_folder = follows_folder_option;
            follows_folder_option = FOLDER_OPTIONS.contains(&word);
            if is_folder {
                self.enter(word);
                follows_option = false;
                continue;
            }
            let next = arguments.get(index + 1);
            // Short options can be joined, as in `-um`, and only the last takes a value.
            let is_option = |letter| word.starts_with('-') && !word.starts_with("--") && word.ends_with(letter);
            // Without a script, Python searches the current folder before its library.
            if is_python && (is_option('c') || is_option('m') || word == "-") {
                self.found.searched_by_python.extend(self.starts.clone());
                if is_option('m')
                    && let Some(module) = next.and_then(|next| self.literal(next))
                {
                    self.module(module);
                }
                return;
            }
            if SHELLS.contains(&name) && is_option('c') {
                if let Some(line) = next.and_then(|next| self.literal(next)) {
                    self.line(line);
                }
                return;
            }
            // The program is in the arguments themselves.
            if !SHELLS.contains(&name) && ["-e", "-p", "--eval"].contains(&word) {
                return;
            }
            if word.starts_with('-') || (RUNNERS.contains(&name) && ["run", "exec"].contains(&word)) {
                follows_option = word.starts_with('-');
                continue;
            }
            if runs_scripts(plain_name(word)) {
                return self.command(&arguments[index..]);
            }
            let looks_like_file = word.contains(['.', '/']);
            if looks_like_file || !RUNNERS.contains(&name) {
                self.script(word);
            }
            // What follows an option may be its value, as in `bash -o pipefail guard.sh`.
            if looks_like_file || !follows_option {
                return;
            }
            follows_option = false;
        }
    }

    /// The module of `python -m`, which is looked for in the current folder first.
    fn module(&mut self, module: &str) {
        for start in self.starts.clone() {
            let mut path = start;
            for part in module.split('.').filter(|part| !part.is_empty()) {
                path.push(part);
                self.found.scripts.extend([path.with_extension("py"), path.join("__init__.py")]);
                self.found.folders.insert(path.clone());
            }
            self.main_modules.push(path.join("__main__.py"));
            if self.found.folders.contains(&path) {
                self.found.scripts.insert(path);
            }
        }
    }

    fn script(&mut self, written: &str) {
        // Go's `./...` is no file.
        if written.ends_with('.') {
            return;
        }
        for path in self.paths(written) {
            self.add(path);
        }
    }

    /// Notes a script, and its folder too unless agents have to work there or it belongs to a package.
    fn add(&mut self, script: PathBuf) {
        let real = real_or_given(&script);
        let Places { workspace, home, user_home, .. } = self.places;
        let holds_other_work = |folder: &Path| {
            let mut places = [workspace, home].into_iter().chain(user_home);
            places.any(|place| place.starts_with(folder))
        };
        // A script that is a whole workspace, as in `node .`, cannot be kept from the agents who work there.
        if holds_other_work(&real) {
            return;
        }
        let Some(folder) = real.parent() else { return };
        if holds_other_work(folder) {
            if real.extension().is_some_and(|ending| ending == "py") {
                self.found.searched_by_python.insert(folder.to_owned());
            }
        } else if !is_dependency(real.strip_prefix(&self.places.top).unwrap_or(&real)) {
            self.found.folders.insert(folder.into());
        }
        self.found.scripts.extend([script, real]);
    }

    /// Where a written path may lead.
    fn paths(&self, written: &str) -> Vec<PathBuf> {
        match Path::new(written).strip_prefix(HOME) {
            Ok(rest) => self.places.user_home.iter().map(|home| home.join(rest)).collect(),
            Err(_) => self.starts.iter().map(|start| start.join(written).components().collect()).collect(),
        }
    }

    /// The word's text. If only the shell can work that out, the search is unsure from here on.
    fn literal<'w>(&mut self, word: &'w Word) -> Option<&'w str> {
        match word {
            Word::Literal(text) => Some(text),
            Word::Dynamic => {
                self.is_unsure = true;
                None
            }
        }
    }
}

/// A program's name without its folder and its version.
fn plain_name(program: &str) -> &str {
    let name = program.rsplit('/').next().unwrap_or(program);
    if name == "." { name } else { name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.') }
}

fn runs_scripts(name: &str) -> bool {
    SHELLS.contains(&name) || INTERPRETERS.contains(&name) || RUNNERS.contains(&name)
}

#[cfg(test)]
#[cfg(feature = "shell")]
mod tests {
    use std::fs;

    use super::*;

    fn places_around(workspace: &Path) -> Places {
        Places {
            top: workspace.into(),
            workspace: workspace.into(),
            home: "/nowhere/depute".into(),
            user_home: Some(workspace.join("me")),
            writable: Vec::new(),
        }
    }

    #[test]
    fn a_servers_script_is_found_however_its_arguments_name_it() {
        let project = tempfile::tempdir().unwrap();
        for folder in ["my tools", "server"] {
            fs::create_dir(project.path().join(folder)).unwrap();
            fs::write(project.path().join(folder).join("start"), "").unwrap();
        }
        let finds = |arguments: &[&str], file: &str| {
            let arguments: Vec<_> = arguments.iter().map(ToString::to_string).collect();
            of_program(&arguments, project.path(), &places_around(project.path())).contains(&project.path().join(file))
        };
        assert!(finds(&["sh", "my tools/start"], "my tools/start"));
        assert!(finds(&["uv", "--directory", "server", "run", "main.py"], "server/main.py"));
        assert!(finds(&["sh", "-c", "cd server && exec sh start"], "server/start"));
        assert!(finds(&["sh", "-c", "cd 'my tools' && unknown-runner start"], "my tools/start"));
        assert!(finds(&["/usr/bin/python3", "server"], "server/__main__.py"));
        assert!(finds(&["python3", "-m", "server"], "server/__main__.py"));
        assert!(finds(&["node", "--require=./first.js", "missing.js"], "first.js"));
        assert!(finds(&["node", "missing.js"], "missing.js"));
        assert!(finds(&["npm", "run", "mcp"], "package.json"));
        assert!(!finds(&["npx", "-y", "a-file-server", "."], "package.json"));
        assert!(!finds(&["python3", "-m", "server"], "server"));
    }

    #[test]
    fn what_a_line_runs_is_told_from_what_it_only_names() {
        let workspace = PathBuf::from("/nowhere/work");
        let places = places_around(&workspace);
        let check = |line: &str, expected: &str| {
            let found = of_hook(line, &workspace, &places).scripts;
            let inside = found.iter().filter_map(|path| path.strip_prefix(&workspace).ok()?.to_str());
            assert_eq!(inside.collect::<Vec<_>>().join(","), expected, "{line}");
        };
        check("sh guard.sh >> audit.log", "guard.sh");
        check("bash -eu -o pipefail 'my hooks/guard' app.py", "my hooks/guard,pipefail");
        check("./hooks/x.py --strict", "hooks/x.py");
        check(r#""$CLAUDE_PROJECT_DIR"/.claude/hooks/x.sh"#, ".claude/hooks/x.sh");
        check(r#"python3 "${CLAUDE_PROJECT_DIR}/x.py""#, "x.py");
        check(r#"sh "$(git rev-parse --show-toplevel)/x.sh" 2>/dev/null >> logs/a.log"#, "x.sh");
        check("python3.12 -um pkg", "pkg,pkg/__init__.py,pkg.py");
        check("A=1 timeout 5 uv run --with rich hooks/x.py", "hooks/x.py");
        check("npx tsx x.ts", "x.ts");
        check("cd hooks && sh x.sh", "hooks/x.sh,x.sh");
        check("uv --directory hooks run x.py", "hooks/x.py,x.py");
        check("bash -c '. lib.sh; jq -f x.jq'", "lib.sh,x.jq");
        check("~/bin/a; $HOME/bin/b", "me/bin/a,me/bin/b");
        for line in [
            "ruff check app.py",
            "uv run pytest tests/a.py",
            "bun test",
            "tee -a logs/audit",
            "node .",
            "go run ./...",
            "timeout 9 pytest $X tests/a.py > /dev/null",
        ] {
            check(line, "");
        }
    }
}
