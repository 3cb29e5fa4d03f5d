//! Where Temporal is, and which of its queues a cluster uses.

use std::str::FromStr;

use temporalio_client::Url;

use crate::ClusterError;

const DEFAULT_PORT: u16 = 7233;

/// Parsed from `http://HOST[:PORT][/NAMESPACE][?queue=NAME]`, or the same with `https` for TLS. The defaults are port
/// 7233, the namespace `default` and the queue `depute`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub(crate) server: Url,
    pub(crate) namespace: String,
    pub(crate) queue: String,
}

impl FromStr for Address {
    type Err = ClusterError;

    fn from_str(text: &str) -> Result<Self, ClusterError> {
        let invalid = |why: &str| ClusterError::InvalidUrl(why.to_owned());
        let after_scheme = text.strip_prefix("http://").or(text.strip_prefix("https://"));
        let after_scheme = after_scheme.ok_or_else(|| invalid("it must begin with `http://` or `https://`"))?;
        let mut server = Url::parse(text).map_err(|error| invalid(&error.to_string()))?;
        if !server.username().is_empty() || server.password().is_some() {
            return Err(invalid("it can have no user or password"));
        }
        let namespace = match server.path().trim_matches('/') {
            "" => "default".to_owned(),
            name => name.to_owned(),
        };
        let mut queue = "depute".to_owned();
        for (name, value) in server.query_pairs() {
            if name != "queue" || value.is_empty() {
                return Err(invalid("its only parameter is `queue=NAME`"));
            }
            queue = value.into_owned();
        }
        // `Url` forgets a port that is its scheme's usual one, so the text is asked whether there was one.
        let host_and_port = after_scheme.split(['/', '?']).next().unwrap_or_default();
        let is_bare_ipv6 = host_and_port.ends_with(']');
        if is_bare_ipv6 || !host_and_port.contains(':') {
            server.set_port(Some(DEFAULT_PORT)).map_err(|()| invalid("it names no host"))?;
        }
        server.set_path("");
        server.set_query(None);
        Ok(Self { server, namespace, queue })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_url_leaves_out_has_a_default() {
        let cases = [
            ("http://temporal", ("http://temporal:7233/", "default", "depute")),
            ("http://[::1]/", ("http://[::1]:7233/", "default", "depute")),
            ("https://t.example:443/prod.a1?queue=eu", ("https://t.example/", "prod.a1", "eu")),
            ("http://127.0.0.1:9/ns/", ("http://127.0.0.1:9/", "ns", "depute")),
        ];
        for (text, expected) in cases {
            let Address { server, namespace, queue } = text.parse().unwrap();
            assert_eq!((server.as_str(), &*namespace, &*queue), expected);
        }
    }

    #[test]
    fn a_bad_url_is_refused_with_its_cause() {
        let cases = [
            ("temporal:7233", "http://"),
            ("http://t:port", "port"),
            ("http://t?namespace=n", "queue=NAME"),
            ("https://me:hunter2@t", "no user or password"),
        ];
        for (text, cause) in cases {
            let message = text.parse::<Address>().unwrap_err().to_string();
            assert!(message.contains(cause) && !message.contains("hunter2"), "{message}");
        }
    }
}
