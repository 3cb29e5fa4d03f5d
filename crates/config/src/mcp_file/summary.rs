//! What a person is shown of a server before trusting it: all that it runs and reaches, but none of its keys.

use crate::ConnectorSettings;

const HIDDEN: &str = "hidden";
/// The last parts of the names of options, variables and headers that hold a key.
const KEY_ENDINGS: [&str; 9] =
    ["authorization", "basic", "bearer", "cookie", "key", "password", "pat", "secret", "token"];
/// No word or version has this many letters and digits in a row.
const SHORTEST_RANDOM_RUN: usize = 16;
const UUID_LENGTH: usize = 36;

pub(super) fn summary(server: &ConnectorSettings) -> String {
    let mut text = match (&server.url, &server.command) {
        (Some(url), _) => format!("connects to {:?}", address(url)),
        (None, program) => {
            format!("runs {:?}", program.iter().cloned().chain(arguments(&server.args)).collect::<Vec<_>>())
        }
    };
    let lists = [
        ("sets", server.env.keys().cloned().collect()),
        ("sends the headers", server.headers.keys().cloned().collect()),
        ("is given your variables", server.variables()),
    ];
    for (verb, names) in lists.iter().filter(|(_, names)| !names.is_empty()) {
        text.push_str(&format!("; {verb} {}", names.join(", ").escape_debug()));
    }
    text
}

/// The arguments with their keys hidden. It goes word by word, so that an option called `--token` cannot hide a whole
/// line for a shell.
fn arguments(written: &[String]) -> Vec<String> {
    let mut follows_key_name = false;
    let mut show = |word: &str| {
        // In `Authorization: Bearer KEY`, the second word too only announces the key.
        let is_scheme = ["basic", "bearer"].iter().any(|scheme| word.eq_ignore_ascii_case(scheme));
        let is_key = follows_key_name && !is_scheme && !word.starts_with('-');
        follows_key_name = (is_scheme || word.starts_with('-') || word.ends_with(':')) && names_a_key(word);
        if is_key { hide(word) } else { argument_word(word) }
    };
    written.iter().map(|argument| argument.split(' ').map(&mut show).collect::<Vec<_>>().join(" ")).collect()
}

fn argument_word(word: &str) -> String {
    if word.contains("://") && !is_code(word) {
        return address(word);
    }
    match word.find(['=', ':']).map(|at| word.split_at(at + 1)) {
        Some((name, value)) if names_a_key(name) => format!("{name}{}", hide(value)),
        _ => without_random_parts(word),
    }
}

fn names_a_key(name: &str) -> bool {
    let name = name.trim_end_matches(['=', ':']).to_ascii_lowercase();
    KEY_ENDINGS.iter().any(|ending| name.ends_with(ending))
}

/// What stands where a key is expected.
fn hide(word: &str) -> String {
    if word.is_empty() || is_code(word) { without_random_parts(word) } else { HIDDEN.into() }
}

/// Whether a shell could run a part of it, or it names a variable. The person has to see that.
fn is_code(word: &str) -> bool {
    word.contains(['$', '`', ';', '|', '<', '>', '(', '\n', '\t']) || word.contains("&&")
}

/// The address without its password, query and random parts. The host is always shown. It goes by the text, since an
/// address with a `${NAME}` in it need not parse.
fn address(url: &str) -> String {
    let url = url.split('?').next().unwrap_or_default();
    let Some((scheme, rest)) = url.split_once("://") else { return url.into() };
    // A client ends the host at any of these, so an `@` after one of them must not hide where it connects.
    let (authority, path) = rest.split_at(rest.find(['/', '\\', '#']).unwrap_or(rest.len()));
    let host = authority.rsplit('@').next().unwrap_or_default();
    format!("{scheme}://{host}{}", without_random_parts(path))
}

fn without_random_parts(text: &str) -> String {
    let ends_part = |c: char| !c.is_ascii_alphanumeric() && c != '-' && c != '_';
    let show = |piece: &str| {
        let part = piece.trim_end_matches(ends_part);
        if looks_random(part) { format!("{HIDDEN}{}", &piece[part.len()..]) } else { piece.to_owned() }
    };
    text.split_inclusive(ends_part).map(show).collect()
}

fn looks_random(part: &str) -> bool {
    let is_uuid = part.len() == UUID_LENGTH && part.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
    let is_random_run = |run: &str| run.len() >= SHORTEST_RANDOM_RUN && run.contains(|c: char| c.is_ascii_digit());
    is_uuid || part.split(['-', '_']).any(is_random_run)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A `|` with spaces around it parts the arguments.
    #[track_caller]
    fn check(written: &str, expected: &str) {
        let written: Vec<_> = written.split(" | ").map(str::to_owned).collect();
        assert_eq!(arguments(&written).join(" | "), expected);
    }

    #[test]
    fn keys_in_arguments_and_addresses_are_hidden() {
        check(
            "--api-key | hush | --token=hush | -e | DB_PASSWORD=hush",
            "--api-key | hidden | --token=hidden | -e | DB_PASSWORD=hidden",
        );
        check(
            "--header | Authorization: Bearer hush | X-Api-Key:hush",
            "--header | Authorization: Bearer hidden | X-Api-Key:hidden",
        );
        check("postgres://me:hush@db/shop | --url=https://h/mcp?k=hush", "postgres://db/shop | --url=https://h/mcp");
        check("-k | sk-live-a1b2c3d4e5f6a7b8c9", "-k | hidden");
        assert_eq!(address("https://h/s/0b1e4c2a-7d3f-4e5a-9b6c-1d2e3f4a5b6c/mcp"), "https://h/s/hidden/mcp");
    }

    #[test]
    fn what_is_run_and_reached_stays_in_sight() {
        for written in [
            "-y | @modelcontextprotocol/server-filesystem@2025.1.14 | --max-tokens | 5",
            "--no-token | --port | 80 | --key | ${KEY}",
            "-c | true --token $(sh<x) KEY=;./x https://h/?;./y",
            "https://a1b2c3d4e5f6a7b8c9.example/mcp",
        ] {
            check(written, written);
        }
    }
}
