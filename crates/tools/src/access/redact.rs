//! Takes the tokens out of a settings file that tools need, such as git's or npm's, and leaves it valid.

use std::sync::LazyLock;

use regex::bytes::{Captures, Regex};

/// A part of the name of a setting that holds a credential.
const KEY: &str = r"(?:token|password|passwd|passphrase|smtppass|secret|extraheader|_auth|\bo?auth\b|authident|authorization|api[_-]?key|access[_-]?key|_key\b|_pat\b|cookie)";

/// The rest of a line, and the lines that backslashes join to it.
const REST_OF_LINE: &str = r"(?:\\\r?\n|[^\r\n])*";

const JSON_STRING: &str = r#""(?:\\.|[^"\\\r\n])*""#;

/// Each pattern keeps its first group, and the rest gives way to the text beside it.
static RULES: LazyLock<Vec<(Regex, &str)>> = LazyLock::new(|| {
    // Over HTTP the user alone can be a token; over SSH it is just `git`.
    let http_user = r#"(https?://)(?:[^/\s"']+|[^/\s"':@]*:[^\d\s"'][^\s"']*)@"#.to_owned();
    let other_password = r#"(://[^/\s"':@]*:)[^/\s"']+@"#.to_owned();
    let conda_token = r"(https?://[^/\s]+/t/)[\w-]+".to_owned();
    let query_parameter = format!(r#"([?&][\w-]*{KEY}=)[^&\s"']+"#);
    let json_field = format!(r#"("[^"\r\n]*{KEY}[^"\r\n]*"\s*:\s*){JSON_STRING}"#);
    let json_flag = format!(r#"("--[\w-]*{KEY}"\s*,\s*){JSON_STRING}"#);
    let optional_section = r"[ \t]*(?:\[[^\]\r\n]*\][ \t]*)?";
    let setting = format!(r#"^({optional_section}[^\s="\[]*{KEY}[\w-]*[ \t]*(?:=|:[ \t])[ \t]*){REST_OF_LINE}"#);
    // As in a credential helper that echoes a password.
    let assignment_in_value =
        format!(r"^([ \t]*[\w.-]+[ \t]*=[ \t]*)[^\r\n]*[^?&\w-][\w-]*{KEY}[ \t]*=[ \t]*\S{REST_OF_LINE}");
    let rules = [
        (http_user, "${1}hidden@"),
        (other_password, "${1}hidden@"),
        (conda_token, "${1}hidden"),
        (query_parameter, "${1}hidden"),
        (json_field, r#"${1}"hidden""#),
        (json_flag, r#"${1}"hidden""#),
        (setting, r#"${1}"hidden""#),
        (assignment_in_value, r#"${1}"hidden""#),
    ];
    rules.map(|(pattern, replacement)| (compile(&pattern), replacement)).into()
});

/// The `env` and `headers` of an MCP server, whose names say little about their values.
static SERVER_VALUES: LazyLock<Regex> =
    LazyLock::new(|| compile(&format!(r#""(?:env|environment|headers)"\s*:\s*\{{(?:{JSON_STRING}|[^"}}])*\}}"#)));
static JSON_VALUE: LazyLock<Regex> = LazyLock::new(|| compile(&format!(r"({JSON_STRING}\s*:\s*){JSON_STRING}")));

/// Every rule needs one of these. Most files have none, which spares them the compiling of the rest.
static SUSPECT: LazyLock<Regex> = LazyLock::new(|| compile(&format!(r#"{KEY}|://\S*@|/t/|"(?:env|headers)"#)));

pub(crate) fn redact(content: &[u8]) -> Vec<u8> {
    let mut content = content.to_vec();
    if !SUSPECT.is_match(&content) || content.contains(&0) {
        return content;
    }
    for (pattern, replacement) in RULES.iter() {
        content = pattern.replace_all(&content, replacement.as_bytes()).into_owned();
    }
    let hide_values = |object: &Captures<'_>| JSON_VALUE.replace_all(&object[0], br#"${1}"hidden""#).into_owned();
    SERVER_VALUES.replace_all(&content, hide_values).into_owned()
}

#[expect(clippy::expect_used, reason = "the patterns are fixed, and the tests use each")]
fn compile(pattern: &str) -> Regex {
    Regex::new(&format!("(?im-u){pattern}")).expect("a valid pattern")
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
        check(
            "a = https://me:S3/CRET@host/ https://host/t/S3CRET/b",
            "a = https://hidden@host/ https://host/t/hidden/b",
        );
        check("registry=https://host:80/@scope/", "registry=https://host:80/@scope/");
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
        check(
            r#"{"env": {"MY_API_KEY": "S3\"CRET", "A": "}"}}"#,
            r#"{"env": {"MY_API_KEY": "hidden", "A": "hidden"}}"#,
        );
        check(r#"{"args": ["--api-key", "S3CRET", "a"]}"#, r#"{"args": ["--api-key", "hidden", "a"]}"#);
    }

    #[test]
    fn other_settings_stay_as_they_are() {
        let text = "[branch \"fix-token\"]\n\tmerge = refs/heads/fix-token\n[remote \"a\"]\n\turl = ssh://git@host/token.git\n";
        check(text, text);
    }
}
