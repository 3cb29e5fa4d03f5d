//! The settings of one MCP server, and the variables that they name.

use std::{collections::BTreeMap, num::NonZeroU16, path::PathBuf, time::Duration};

use serde::Deserialize;

/// A `[connectors.NAME]` table: an MCP server.
///
/// In `command`, `args`, `url` and the values of `env` and `headers`, `${NAME}` stands for an environment variable,
/// `${NAME:-text}` for that or else the text, and `$${` for `${` itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ConnectorSettings {
    /// The program of a server on stdio.
    pub command: Option<String>,
    /// Its arguments.
    pub args: Vec<String>,
    /// Variables to set for it.
    pub env: BTreeMap<String, String>,
    /// The folder that it starts in. Unset, the workspace.
    pub cwd: Option<PathBuf>,
    /// The address of a server on streamable HTTP.
    pub url: Option<String>,
    /// Headers for each request to `url`.
    pub headers: BTreeMap<String, String>,
    /// The environment variable that holds a bearer token for `url`.
    pub token_env: Option<String>,
    /// How to log in to `url`. Most servers need none of it.
    pub oauth: OAuthSettings,
    /// How long one call may take.
    #[serde(with = "crate::duration::optional")]
    pub timeout: Option<Duration>,
    /// How long it may take to start and to list its tools. Unset, `timeout` covers that too.
    #[serde(with = "crate::duration::optional")]
    pub start_timeout: Option<Duration>,
}

/// A connector's `oauth` table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct OAuthSettings {
    /// A client that was registered beforehand. Unset, a login registers one.
    pub client_id: Option<String>,
    /// The environment variable that holds that client's secret.
    pub client_secret_env: Option<String>,
    /// The port of `http://localhost:PORT/callback`, to which the browser returns. Unset, any free one.
    pub callback_port: Option<NonZeroU16>,
    /// The scopes to ask for, in place of those that the server names.
    pub scopes: Vec<String>,
}

/// A variable that a connector needs has no value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the variable `{0}` is not set")]
pub struct UnsetVariable(pub String);

impl ConnectorSettings {
    /// The names of all the environment variables that it reads.
    pub fn variables(&self) -> Vec<String> {
        let mut names: Vec<_> = self.token_env.iter().chain(&self.oauth.client_secret_env).cloned().collect();
        // With a value for each, it cannot fail.
        let _ = self.expanded(|name| {
            names.push(name.to_owned());
            Some(String::new())
        });
        names.sort();
        names.dedup();
        names
    }

    /// These settings with each `${NAME}` replaced by what `value_of` gives. A value is not searched again.
    pub fn expanded(&self, mut value_of: impl FnMut(&str) -> Option<String>) -> Result<Self, UnsetVariable> {
        let mut expanded = self.clone();
        for text in expanded.texts() {
            *text = expand(text, &mut value_of)?;
        }
        Ok(expanded)
    }

    /// These settings with each `${` escaped, for values that another program has already expanded.
    #[must_use]
    pub fn escaped(mut self) -> Self {
        for text in self.texts() {
            *text = text.replace("${", "$${");
        }
        self
    }

    /// What is wrong with it, which only the merged layers can show.
    pub(crate) fn fault(&self) -> Option<&'static str> {
        let is_for_http = !self.headers.is_empty() || self.oauth != OAuthSettings::default();
        if self.command.is_some() == self.url.is_some() {
            Some("set either `command` or `url`")
        } else if is_for_http && self.url.is_none() {
            Some("`headers` and `oauth` need `url`; a `command` takes `env`")
        } else if self.token_env.is_some() && self.has_authorization_header() {
            Some("set either `token_env` or an `Authorization` header")
        } else if self.oauth != OAuthSettings::default() && self.has_own_credential() {
            Some("`oauth` has no effect beside `token_env` or an `Authorization` header")
        } else if self.oauth.client_secret_env.is_some() && self.oauth.client_id.is_none() {
            Some("`oauth.client_secret_env` needs `oauth.client_id`")
        } else {
            None
        }
    }

    /// Whether it fills the `Authorization` header itself, so that no login is used.
    pub fn has_own_credential(&self) -> bool {
        self.token_env.is_some() || self.has_authorization_header()
    }

    fn has_authorization_header(&self) -> bool {
        self.headers.keys().any(|name| name.eq_ignore_ascii_case("authorization"))
    }

    /// The texts in which variables count.
    fn texts(&mut self) -> impl Iterator<Item = &mut String> {
        let words = self.command.iter_mut().chain(&mut self.args).chain(&mut self.url);
        words.chain(self.env.values_mut()).chain(self.headers.values_mut())
    }
}

/// Replaces the variables in one text, as [`ConnectorSettings`] describes.
pub(crate) fn expand(text: &str, value_of: &mut impl FnMut(&str) -> Option<String>) -> Result<String, UnsetVariable> {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        let escaped = before.strip_suffix('$');
        expanded.push_str(escaped.unwrap_or(before));
        let reference = if escaped.is_some() { None } else { Reference::starting(after) };
        let Some(reference) = reference else {
            expanded.push_str("${");
            rest = after;
            continue;
        };
        let value = match (value_of(reference.name), reference.default) {
            (Some(value), None) => value,
            (value, Some(default)) => value.filter(|value| !value.is_empty()).unwrap_or_else(|| default.to_owned()),
            (None, None) => return Err(UnsetVariable(reference.name.to_owned())),
        };
        expanded.push_str(&value);
        rest = reference.rest;
    }
    Ok(expanded + rest)
}

/// What follows a `${` that names a variable.
struct Reference<'a> {
    name: &'a str,
    default: Option<&'a str>,
    /// The text after its `}`.
    rest: &'a str,
}

impl<'a> Reference<'a> {
    /// Reads the reference at the start of `text`. A shell's other forms, such as `${1}` and `${file%.c}`, are none, so
    /// that a script in `args` keeps them.
    fn starting(text: &'a str) -> Option<Self> {
        let (inner, rest) = text.split_once('}')?;
        let (name, default) = match inner.split_once(":-") {
            Some((name, default)) => (name, Some(default)),
            None => (inner, None),
        };
        let is_name = name.starts_with(|c: char| !c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        is_name.then_some(Self { name, default, rest })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Settings;

    fn with_url(url: &str) -> ConnectorSettings {
        ConnectorSettings { url: Some(url.into()), ..Default::default() }
    }

    fn value_of(name: &str) -> Option<String> {
        [("A", "${B}"), ("EMPTY", "")].iter().find(|(known, _)| *known == name).map(|(_, value)| (*value).into())
    }

    #[test]
    fn variables_are_replaced_once_and_other_dollars_stay() {
        let check = |text, expected| assert_eq!(with_url(text).expanded(value_of), Ok(with_url(expected)));
        check("é${A}/${EMPTY}/${A:-x}", "é${B}//${B}");
        check("${B:-x}${EMPTY:-y}${B:-}", "xy");
        check("$A $${A} ${1} ${A%.c} ${} ${A", "$A ${A} ${1} ${A%.c} ${} ${A");
        assert_eq!(with_url("${B}").expanded(value_of), Err(UnsetVariable("B".into())));
    }

    #[test]
    fn escaped_settings_expand_to_themselves() {
        let settings = with_url("${A} $${A} $$${B:-x} ${");
        assert_eq!(settings.clone().escaped().expanded(value_of), Ok(settings));
    }

    #[test]
    fn keys_that_would_do_nothing_are_errors() {
        for (table, part) in [
            ("command = 'c', headers.A = 'b'", "need `url`"),
            ("url = 'u', token_env = 'T', headers.authorization = 'b'", "either `token_env`"),
            ("url = 'u', token_env = 'T', oauth.client_id = 'c'", "no effect"),
            ("url = 'u', oauth.client_secret_env = 'S'", "needs `oauth.client_id`"),
        ] {
            let error = format!("connectors.a = {{ {table} }}").parse::<Settings>().unwrap_err().to_string();
            assert!(error.contains(part), "{error}");
        }
    }
}
