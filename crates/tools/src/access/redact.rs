//! Takes the tokens out of a settings file that tools need, such as git's or npm's, and leaves it valid.

use std::sync::LazyLock;

use regex::bytes::Regex;

/// A part of the name of a setting that holds a credential.
const KEY: &str = r"(?:token|password|passwd|passphrase|smtppass|secret|extraheader|_auth|\bauth\b|authident|authorization|api[_-]?key|access[_-]?key|cookie)";

/// The rest of a line, and the lines that backslashes join to it.
const VALUE: &str = r"(?:\\\r?\n|[^\r\n])*";

/// Each pattern, with what takes its place.
static RULES: LazyLock<Vec<(Regex, &str)>> = LazyLock::new(|| {
    let rules = [
        // The user and password of an address. Over HTTP the user alone can be a token; over SSH it is just `git`.
        (r#"(https?://)[^/\s"']+@"#.into(), "${1}hidden@"),
        (r#"(://[^/\s"':@]*:)[^/\s"']+@"#.into(), "${1}hidden@"),
        (format!(r#"([?&][\w-]*{KEY}=)[^&\s"']+"#), "${1}hidden"),
        // JSON.
        (format!(r#"("[^"\r\n]*{KEY}[^"\r\n]*"\s*:\s*)"(?:\\.|[^"\\\r\n])*""#), r#"${1}"hidden""#),
        // `key = value` and `key: value`, where the key says what it holds.
        (
            format!(r"^([ \t]*(?:\[[^\]\r\n]*\][ \t]*)?[^\s=\x22\[]*{KEY}[\w-]*[ \t]*(?:=|:[ \t])[ \t]*){VALUE}"),
            r#"${1}"hidden""#,
        ),
        // The same where the value does, as in a credential helper that echoes a password.
        (format!(r"^([ \t]*[\w.-]+[ \t]*=[ \t]*)[^\r\n]*[^?&\w-][\w-]*{KEY}[ \t]*=[ \t]*\S{VALUE}"), r#"${1}"hidden""#),
    ];
    #[expect(clippy::expect_used, reason = "the patterns are fixed, and the tests use each")]
    let compiled = |pattern: &str| Regex::new(&format!("(?im-u){pattern}")).expect("a valid pattern");
    rules.map(|(pattern, replacement)| (compiled(&pattern), replacement)).into()
});

/// Whether any pattern could match. Most files have nothing to hide, and this spares them the compiling.
fn is_suspect(content: &[u8]) -> bool {
    use bstr::ByteSlice;
    const HINTS: [&str; 8] = ["token", "pass", "secret", "extraheader", "auth", "key", "cookie", "://"];
    let content = content.to_ascii_lowercase();
    HINTS.iter().any(|hint| content.contains_str(hint) && (*hint != "://" || content.contains(&b'@')))
}

pub(crate) fn redact(content: &[u8]) -> Vec<u8> {
    let mut content = content.to_vec();
    if is_suspect(&content) && !content.contains(&0) {
        for (pattern, replacement) in RULES.iter() {
            content = pattern.replace_all(&content, replacement.as_bytes()).into_owned();
        }
    }
    content
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(text: &str, expected: &str) {
        assert_eq!(String::from_utf8(redact(text.as_bytes())).unwrap(), expected);
    }

    #[test]
    fn addresses_lose_their_credentials() {
        check("\turl = https://me:S3CRET@host/a.git\r\n", "\turl = https://hidden@host/a.git\r\n");
        check("[url \"https://S3CRET@host/\"]", "[url \"https://hidden@host/\"]");
        check("proxy = socks5://me:S3@CRET@host", "proxy = socks5://me:hidden@host");
        check("url = https://host/a?private_token=S3CRET&b", "url = https://host/a?private_token=hidden&b");
    }

    #[test]
    fn settings_that_hold_a_credential_lose_their_value() {
        check("[http]\n\textraHeader = AUTHORIZATION: basic \\\nS3CRET\n", "[http]\n\textraHeader = \"hidden\"\n");
        check("[github] token=S3CRET", "[github] token=\"hidden\"");
        check("//host/:_authToken=S3CRET\nfund=false", "//host/:_authToken=\"hidden\"\nfund=false");
        check("  npmAuthToken: S3CRET", "  npmAuthToken: \"hidden\"");
        check("helper = \"!f() { echo password=S3CRET; }; f\"", "helper = \"hidden\"");
        check("npm = { url = \"u\", token = \"S3CRET\" }", "npm = \"hidden\"");
        check(r#"{"env": {"MY_API_KEY": "S3\"CRET", "A": "b"}}"#, r#"{"env": {"MY_API_KEY": "hidden", "A": "b"}}"#);
    }

    #[test]
    fn other_settings_stay_as_they_are() {
        let text = "[branch \"fix-token\"]\n\tmerge = refs/heads/fix-token\n[remote \"a\"]\n\turl = ssh://git@host/token.git\n";
        check(text, text);
    }
}
