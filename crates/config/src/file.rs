//! Reading the text files that users write, with errors that give the place.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use serde::de::DeserializeOwned;
use toml::de::{DeTable, Deserializer};

use crate::{ConfigError, text::nearest};

const MAX_FILE_BYTES: u64 = 16 << 20;

/// Reads a UTF-8 file of at most 16 MiB, less its byte order mark.
pub fn read_text(path: &Path) -> Result<String, ConfigError> {
    let read = || {
        let mut text = String::new();
        // One byte past the limit is enough to tell that the file is too large.
        let length = File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_string(&mut text)?;
        if length as u64 > MAX_FILE_BYTES {
            return Err(io::Error::other("the file is larger than 16 MiB"));
        }
        Ok(text.strip_prefix('\u{feff}').map(str::to_owned).unwrap_or(text))
    };
    read().map_err(ConfigError::io(path))
}

/// Parses TOML. An error gives `source:line:column`, that line, and the nearest spelling of an unknown key.
pub fn parse_toml<T: DeserializeOwned>(text: &str, source: &str) -> Result<T, ConfigError> {
    parse_toml_except(text, source, &[])
}

/// The same, as if the text did not have these top-level keys.
pub(crate) fn parse_toml_except<T: DeserializeOwned>(
    text: &str,
    source: &str,
    keys: &[&str],
) -> Result<T, ConfigError> {
    let parsed = DeTable::parse(text).and_then(|mut table| {
        for &key in keys {
            table.get_mut().remove(key);
        }
        T::deserialize(Deserializer::from(table))
    });
    parsed.map_err(|error| {
        let Some(before) = error.span().and_then(|span| text.get(..span.start)) else {
            return ConfigError::invalid(source, explain(&error));
        };
        let line = before.matches('\n').count();
        let column = before.chars().rev().take_while(|&c| c != '\n').count();
        // The line may hold a pasted key, so only what stands before the value is shown.
        let key = text.lines().nth(line).and_then(|line| line.split('=').next()).unwrap_or_default().trim();
        let message = format!("at `{key:.80}`: {}", explain(&error));
        ConfigError::invalid(format!("{source}:{}:{}", line + 1, column + 1), message)
    })
}

/// The error's message, with a suggestion where serde says ``unknown field `a`, expected `b` or `c` ``.
pub(crate) fn explain(error: &toml::de::Error) -> String {
    let message = error.message();
    if !message.starts_with("unknown field") {
        return message.to_owned();
    }
    // Every second piece stands between backticks: first the unknown key, and then the known ones.
    let mut quoted = message.split('`').skip(1).step_by(2);
    match quoted.next().and_then(|unknown| nearest(unknown, quoted)) {
        Some(key) => format!("{message}; did you mean `{key}`?"),
        None => message.to_owned(),
    }
}

/// The SHA-256 of `bytes` in hexadecimal, by which a change to a file is noticed.
pub fn digest(bytes: impl AsRef<[u8]>) -> String {
    hmac_sha256::Hash::hash(bytes.as_ref()).iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_digest_is_the_sha_256_that_stored_records_hold() {
        assert_eq!(super::digest("abc"), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
    }
}
