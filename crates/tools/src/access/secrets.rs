//! Tells the files that may hold the user's secrets, by their names and, where a name says little, by their first bytes.

use std::{
    ffi::OsStr,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use bstr::ByteSlice;

use super::redact::redact;
use crate::{
    dependencies::is_dependency,
    paths::{folder_around, unless_missing},
    utf16::{Utf16, transcoded},
};

/// Keys are far smaller. Settings that are larger are taken to hold a token.
const EXAMINED_BYTES: u64 = 256 << 10;

const SECRET_NAMES: &[&str] = &[
    ".bash_history",
    ".boto",
    ".credentials.json",
    ".dockercfg",
    ".git-credentials",
    ".htpasswd",
    ".my.cnf",
    ".netrc",
    ".pgpass",
    ".psql_history",
    ".pypirc",
    ".s3cfg",
    ".secrets",
    ".sentryclirc",
    ".terraformrc",
    ".token",
    ".vault-token",
    ".zsh_history",
    "_netrc",
    "auth.toml",
    "credentials",
    "key.properties",
    "keystore.properties",
    "kube.config",
    "kubeconfig",
    "local.settings.json",
    "secrets",
    "terraform.rc",
];

/// As the last word of a name, with any of the [`DATA_ENDINGS`].
const SECRET_STEMS: &[&str] = &["credentials", "secrets"];
const DATA_ENDINGS: &[&str] = &["cfg", "conf", "csv", "ini", "json", "properties", "toml", "txt", "xml", "yaml", "yml"];

const SECRET_ENDINGS: &[&str] = &[
    "jks",
    "kdbx",
    "key",
    "keystore",
    "keytab",
    "kubeconfig",
    "p12",
    "p8",
    "pfx",
    "ppk",
    "secret",
    "tfstate",
    "tfvars",
    "token",
];

const KEY_PREFIXES: &[&str] = &["id_dsa", "id_ecdsa", "id_ed25519", "id_rsa"];

/// All that lies in one of these is secret.
const SECRET_FOLDERS: &[&str] = &[
    ".aws",
    ".azure",
    ".config/gcloud",
    ".config/gh",
    ".git/git-crypt",
    ".gnupg",
    ".kube",
    ".password-store",
    ".secrets",
    ".ssh",
    "run/credentials",
    "secrets",
];

/// Settings that tools need, and that can hold a token among much else.
const SETTINGS: &[&str] = &[
    ".cargo/config",
    ".cargo/config.toml",
    ".claude/settings.json",
    ".claude/settings.local.json",
    ".codex/config.toml",
    ".condarc",
    ".docker/config.json",
    ".gemini/settings.json",
    ".gitmodules",
    ".lfsconfig",
    ".mcp.json",
    ".npmrc",
    ".yarnrc",
    ".yarnrc.yml",
    "bunfig.toml",
    "depute.toml",
    "git/config",
    "gradle.properties",
    "local.properties",
    "mcp.json",
    "npmrc",
    "opencode.json",
    "pip.conf",
    "uv.toml",
];

/// A file with one of these is source code, whatever else it is called.
const CODE_ENDINGS: &str = "c cc cjs cpp cs css d go h hpp html java js jsx kt map md mjs o php proto py pyc pyi rb rs rst \
    scala sol swift ts tsx vue";

/// Translations and compiled contracts have these names too, so one of the fields has to be there.
const LOGIN_FILES: [&str; 2] = ["auth.json", "token.json"];
const LOGIN_FIELDS: [&str; 8] =
    ["\"access", "\"auth\"", "\"bearer\"", "\"http-basic\"", "\"token\":", "_key\"", "_token\"", "oauth\""];

/// A part of a name that marks a file as one to copy and fill in.
const EXAMPLE_WORDS: &[&str] =
    &["defaults", "dist", "example", "examples", "sample", "schema", "template", "tmpl", "tpl"];

/// The endings under which people keep a key, or a piece of git's configuration.
const VAGUE_ENDINGS: &[&str] = &[
    "",
    "asc",
    "bak",
    "cer",
    "cfg",
    "conf",
    "config",
    "crt",
    "gitconfig",
    "inc",
    "ini",
    "json",
    "local",
    "old",
    "pem",
    "priv",
    "private",
    "yaml",
    "yml",
];

/// How much of a file is secret, the least first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Secrecy {
    /// Only what [`redact`] takes out.
    Partial,
    Whole,
}

/// What a name suggests.
#[derive(Clone, Copy)]
enum Guess {
    Secret,
    Settings,
    /// One of the [`LOGIN_FILES`].
    Login,
    /// Only the content can tell.
    Vague,
}

/// Whether a file of this name could be a secret. It does no I/O, and says no for most names.
pub(super) fn is_candidate(name: &Path) -> bool {
    guess(name).is_some()
}

/// Whether the name itself suggests a secret or a token. Most [candidates](is_candidate) merely have a vague one.
#[cfg(unix)]
pub(super) fn is_suspect(name: &Path) -> bool {
    matches!(guess(name), Some(Guess::Secret | Guess::Settings | Guess::Login))
}

/// `None` if `file`, which goes by `name`, is no secret or does not exist. One that cannot be examined is a secret.
pub(super) fn secrecy(name: &Path, file: &Path) -> Option<Secrecy> {
    let guess = guess(name)?;
    match unless_missing(examine(guess, file)) {
        Ok(found) => found.flatten(),
        Err(_) => Some(Secrecy::Whole),
    }
}

fn examine(guess: Guess, file: &Path) -> io::Result<Option<Secrecy>> {
    let metadata = file.metadata()?;
    match guess {
        _ if !metadata.is_file() => return Ok(None),
        Guess::Secret => return Ok(Some(Secrecy::Whole)),
        // What a symlink leads to is judged under its own name.
        Guess::Vague if file.is_symlink() => return Ok(None),
        Guess::Settings if metadata.len() > EXAMINED_BYTES => return Ok(Some(Secrecy::Partial)),
        _ if metadata.len() > EXAMINED_BYTES => return Ok(None),
        _ => {}
    }
    let mut content = Vec::with_capacity(metadata.len() as usize);
    File::open(file)?.take(metadata.len()).read_to_end(&mut content)?;
    // Tokens are not taken out of UTF-16, so such a file is hidden whole.
    let with_tokens = if Utf16::of(&content).is_some() { Secrecy::Whole } else { Secrecy::Partial };
    let content = transcoded(&content);

    let is_login =
        matches!(guess, Guess::Login) && LOGIN_FIELDS.iter().any(|it| content.to_ascii_lowercase().contains_str(it));
    if is_login || holds_private_key(&content) {
        return Ok(Some(Secrecy::Whole));
    }
    let is_settings = matches!(guess, Guess::Settings) || looks_like_git_config(&content);
    Ok((is_settings && redact(&content) != *content).then_some(with_tokens))
}

/// `path` is from the repository's top, or absolute if it lies elsewhere.
fn guess(path: &Path) -> Option<Guess> {
    let name = path.file_name()?.to_string_lossy().to_lowercase();
    let (stem, ending) = name.rsplit_once('.').filter(|(stem, _)| !stem.is_empty()).unwrap_or((&name, ""));
    if CODE_ENDINGS.split(' ').any(|code| code == ending) {
        return None;
    }
    if let Some(inside) = inside_git_folder(path).filter(|inside| !inside.starts_with("git-crypt")) {
        // Addresses also end up in the logs. What is left out here is large, or is content.
        let is_content = inside.iter().any(|part| ["objects", "lfs", "hooks"].iter().any(|name| part == *name));
        return (!is_content && !name.contains("index") && name != "packed-refs").then_some(Guess::Settings);
    }
    // Cargo keeps bare clones among its packages.
    if name == "fetch_head" {
        return Some(Guess::Settings);
    }
    let guess = if is_secret_name(&name, stem, ending) || secret_folder_around(path).is_some() {
        Guess::Secret
    } else if is_settings_name(path, &name, stem, ending) {
        Guess::Settings
    } else if LOGIN_FILES.contains(&&*name) {
        Guess::Login
    } else if VAGUE_ENDINGS.contains(&ending) || (ending == "txt" && stem.contains("key")) {
        Guess::Vague
    } else {
        return None;
    };
    // What a package manager has fetched is public, and is full of test keys. But `vendor` can also hold the user's own
    // code, with its `.env`.
    let is_vendored_env = is_env_name(&name) && path.iter().any(|part| part == "vendor");
    let is_public = is_dependency(path) && !is_vendored_env;
    (!is_example(&name) && !is_public).then_some(guess)
}

fn is_secret_name(name: &str, stem: &str, ending: &str) -> bool {
    let last_word = stem.rsplit(['.', '-', '_']).next().unwrap_or(stem);
    is_env_name(name)
        || SECRET_NAMES.contains(&name)
        || SECRET_ENDINGS.contains(&ending)
        || [".tfstate.backup", ".tfvars.json", ".key.bak"].iter().any(|ending| name.ends_with(ending))
        || (SECRET_STEMS.contains(&last_word) && DATA_ENDINGS.contains(&ending))
        || (name.starts_with("client_secret") && ending == "json")
        || (KEY_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) && ending != "pub")
}

fn is_settings_name(path: &Path, name: &str, stem: &str, ending: &str) -> bool {
    // Each toolchain has a file of settings, and any of them can name a private registry.
    let has_usual_name = ["config", "env"].contains(&stem) && ["", "toml", "yaml", "yml"].contains(&ending);
    let is_a_toolchains = path.is_absolute() && has_usual_name;
    // Comparing texts is far quicker than comparing paths, and rules nearly all of them out.
    let is_listed = SETTINGS.iter().any(|settings| settings.ends_with(name) && path.ends_with(settings));
    is_a_toolchains || is_listed || name.starts_with(".gitconfig")
}

fn is_env_name(name: &str) -> bool {
    const STARTS: [&str; 6] = [".dev.vars", ".env-", ".env_", ".env~", ".envrc", "env.local"];
    // Go keeps its own defaults in `go.env`.
    let has_the_ending = (name.ends_with(".env") && name != "go.env") || name.contains(".env.");
    has_the_ending || name == ".flaskenv" || STARTS.iter().any(|start| name.starts_with(start))
}

/// As in `.env.example`, `.env-sample` and `example.env`, but not in `example.com.key`.
fn is_example(name: &str) -> bool {
    let mut last_words = name.rsplit('.').take(2).filter_map(|part| part.rsplit(['-', '_']).next());
    last_words.any(|word| EXAMPLE_WORDS.contains(&word))
}

/// Whether it is a file of environment variables, in which a line that starts with `#` is a comment.
#[cfg(feature = "shell")]
pub(crate) fn is_env_file(path: &Path) -> bool {
    path.file_name().is_some_and(|name| is_env_name(&name.to_string_lossy().to_lowercase()))
}

/// The folder above `path` that makes it a secret.
pub(super) fn secret_folder_around(path: &Path) -> Option<&Path> {
    folder_around(path, SECRET_FOLDERS)
}

/// The folders between a `.git` and the file, if it lies in one.
fn inside_git_folder(path: &Path) -> Option<PathBuf> {
    let mut parts = path.parent()?.iter();
    parts.find(|part| *part == OsStr::new(".git"))?;
    Some(parts.collect())
}

/// A key at the start of a line, or in a JSON string, as in a service account's file. Text about keys has neither.
fn holds_private_key(content: &[u8]) -> bool {
    const STARTS: [&str; 2] = ["AGE-SECRET-KEY-", "PuTTY-User-Key-File-"];
    let is_header = |text: &[u8]| text.starts_with(b"-----BEGIN ") && text.contains_str("PRIVATE KEY");
    let mut lines = content.lines().map(|line| line.trim_start_with(|c| c.is_whitespace() || c == '\u{feff}'));
    lines.any(|line| {
        let quoted = line.find("\"-----BEGIN ").map_or(&[][..], |at| &line[at + 1..]);
        is_header(line) || is_header(quoted) || STARTS.iter().any(|start| line.starts_with_str(start))
    })
}

fn looks_like_git_config(content: &[u8]) -> bool {
    const SECTIONS: [&str; 7] = ["[credential", "[github]", "[gitlab]", "[http]", "[http \"", "[remote \"", "[url \""];
    content.lines().any(|line| SECTIONS.iter().any(|section| line.trim_ascii_start().starts_with_str(section)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(names: &str, content: &str, expected: Option<Secrecy>) {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, content).unwrap();
        for name in names.split_whitespace() {
            assert_eq!(secrecy(name.as_ref(), file.path()), expected, "{name}");
        }
    }

    #[test]
    fn the_usual_names_are_secret_in_any_letter_case() {
        let names = ".env a/.ENV.local prod.env id_rsa id_ed25519_work config/master.key .aws/config .netrc \
                     credentials.json gcp-credentials.json secrets.yml terraform.tfstate .git/git-crypt/keys/default \
                     example.com.key secrets/db.txt vendor/.env dump.env.bak";
        check(names, "text", Some(Secrecy::Whole));
    }

    #[test]
    fn examples_dependencies_and_code_are_not() {
        let names = ".env.example example.env id_rsa.pub node_modules/a/test.key credentials.rs secrets.py env.ts \
                     .venv/lib/site-packages/a/.env ca.pem README .git/config go.env .env.d.ts secrets/store.rs \
                     bin/rotate-secrets locales/auth.json target/debug/.fingerprint/a/lib-secrets.json";
        check(names, "text", None);
    }

    #[test]
    fn a_vague_name_is_judged_by_the_content() {
        let key = "\u{feff}-----BEGIN OPENSSH PRIVATE KEY-----\r\n";
        check("auth.json", r#"{"http-basic": {}}"#, Some(Secrecy::Whole));
        check("/u/.config/go/env /u/.cabal/config", "GOPROXY=https://a:b@c", Some(Secrecy::Partial));
        check("deploy server.pem key.txt dist-signing.pem tls.yaml", key, Some(Secrecy::Whole));
        check("project-1.json", r#"{"private_key": "-----BEGIN PRIVATE KEY-----\n"}"#, Some(Secrecy::Whole));
        check("NOTES", "A key starts with -----BEGIN PRIVATE KEY-----.", None);
        check("work.inc", "[http]\nextraheader = A", Some(Secrecy::Partial));
        check(".git/config .git/modules/a/config .git/logs/HEAD .npmrc", "url = https://a@b", Some(Secrecy::Partial));
    }
}
