//! The hosts that a rule such as `web_fetch(docs.rs)` is limited to.

use std::{
    fmt,
    net::{IpAddr, SocketAddr},
    str::FromStr,
};

use crate::InvalidValue;

/// A host (`docs.rs`, `127.0.0.1`, `[::1]`) or all those below one (`*.example.com`), perhaps with a port.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostPattern {
    /// In lower case, with no final dot. An address is in its shortest form, without brackets.
    host: String,
    /// Whether it stands for the hosts below `host`, and not for that one.
    is_wildcard: bool,
    port: Option<u16>,
}

impl HostPattern {
    /// Exactly this name or address, at this port.
    pub fn exact(host: &str, port: u16) -> Self {
        Self { host: canonical(host), is_wildcard: false, port: Some(port) }
    }

    /// Whether every host and port that `other` matches, this matches too.
    pub fn contains(&self, other: &Self) -> bool {
        let is_below = || other.host.strip_suffix(&self.host).is_some_and(|start| start.ends_with('.'));
        let is_same = self.host == other.host && self.is_wildcard == other.is_wildcard;
        let has_host = is_same || (self.is_wildcard && is_below());
        let has_port = self.port.is_none() || self.port == other.port;
        has_host && has_port
    }

    /// Whether it names one host, as a rule must that opens a private one.
    pub fn is_one_host(&self) -> bool {
        !self.is_wildcard
    }
}

/// One spelling for each host. An IPv4 address that is written as IPv6 is the IPv4 address.
fn canonical(host: &str) -> String {
    match host.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(address) => address.to_canonical().to_string(),
        Err(_) => host.trim_end_matches('.').to_ascii_lowercase(),
    }
}

impl FromStr for HostPattern {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let text = text.trim();
        if let Ok(address) = text.parse::<SocketAddr>() {
            return Ok(Self::exact(&address.ip().to_string(), address.port()));
        }
        if canonical(text).parse::<IpAddr>().is_ok() {
            return Ok(Self { host: canonical(text), is_wildcard: false, port: None });
        }
        let invalid = || {
            InvalidValue(format!(
                "`{text}` is not a host in ASCII, such as `docs.rs`, `*.example.com`, `localhost:3000` or `10.0.0.7`"
            ))
        };
        let (name, port) = match text.split_once(':') {
            Some((name, port)) => (name, Some(port.parse().map_err(|_| invalid())?)),
            None => (text, None),
        };
        let below = name.strip_prefix("*.");
        let host = canonical(below.unwrap_or(name));
        let is_label =
            |label: &str| !label.is_empty() && label.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b));
        // A URL takes `127.1` and `0x7f000001` for addresses, so no host could ever match them as names.
        let is_number = |label: &str| label.starts_with("0x") || label.bytes().all(|b| b.is_ascii_digit());
        if !host.split('.').all(is_label) || host.rsplit('.').next().is_some_and(is_number) {
            return Err(invalid());
        }
        // With both, two patterns could overlap without either holding the other, which no narrowing could express.
        if below.is_some() && port.is_some() {
            return Err(InvalidValue(format!("`{text}` may have a `*` or a port, but not both")));
        }
        Ok(Self { host, is_wildcard: below.is_some(), port })
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            host if self.is_wildcard => write!(f, "*.{host}")?,
            host if host.contains(':') => write!(f, "[{host}]")?,
            host => f.write_str(host)?,
        }
        if let Some(port) = self.port {
            write!(f, ":{port}")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn matches(pattern: &str, host: &str) -> bool {
        pattern.parse::<HostPattern>().unwrap().contains(&HostPattern::exact(host, 443))
    }

    #[test]
    fn a_host_matches_in_any_spelling_and_a_star_takes_only_what_is_below() {
        assert!(matches("Docs.rs", "docs.RS.") && matches("docs.rs:443", "docs.rs") && matches("*.rs", "a.docs.rs"));
        assert!(matches("127.0.0.1", "[::ffff:7f00:1]") && matches("0:0::1", "[::1]") && matches("[::1]:443", "::1"));
        for (pattern, host) in
            [("docs.rs", "a.docs.rs"), ("*.docs.rs", "docs.rs"), ("*.docs.rs", "mydocs.rs"), ("docs.rs:80", "docs.rs")]
        {
            assert!(!matches(pattern, host), "{pattern} on {host}");
        }
    }

    #[test]
    fn what_no_host_could_match_is_refused() {
        for text in
            ["", "https://docs.rs", "docs.rs/a", "a*.rs", "127.1", "0x7f000001", "*.0.0.1", "bücher.de", "*.a:1"]
        {
            assert!(text.parse::<HostPattern>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_pattern_reads_back_as_it_prints(text in r"(\*\.|[aB1.:\[\]]|::|10\.0\.0\.1){1,5}") {
            if let Ok(pattern) = text.parse::<HostPattern>() {
                prop_assert_eq!(pattern.to_string().parse(), Ok(pattern));
            }
        }
    }
}
