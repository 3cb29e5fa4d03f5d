//! Where the database is, and how it is reached.

use std::{fmt, net::IpAddr, num::NonZeroUsize, path::PathBuf, str::FromStr, time::Duration};

use depute_config::JournalSettings;
use percent_encoding::percent_decode_str;
use tokio_postgres::{
    Config,
    config::{Host, SslMode},
};

use crate::errors::with_causes;

const CONNECTIONS: NonZeroUsize = NonZeroUsize::new(16).unwrap();

/// How to reach a Postgres journal. Parse it from a URL such as `postgres://depute@db.example/depute`.
///
/// A server on another machine is reached over TLS, unless the URL says `sslmode=disable`. One on this machine is
/// reached without, unless the URL asks for it. The server's certificate and name are always checked: against the file
/// that `sslrootcert` names, or else against the platform's roots.
#[derive(Clone)]
#[must_use]
pub struct PostgresSettings {
    pub(crate) config: Config,
    pub(crate) root_certificates: Option<PathBuf>,
    pub(crate) connections: NonZeroUsize,
    pub(crate) keep: Duration,
}

/// Text that is no URL of a Postgres database. Its message never holds the URL, which may have a password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the URL of the database cannot be used: {0}")]
pub struct InvalidUrl(String);

impl PostgresSettings {
    /// Sets the password, unless the URL has one.
    pub fn default_password(mut self, password: &str) -> Self {
        if self.config.get_password().is_none() {
            self.config.password(password);
        }
        self
    }

    /// Sets how many connections the runs of this process share: 16 by default. Leases are renewed on one more.
    pub fn connections(self, connections: NonZeroUsize) -> Self {
        Self { connections, ..self }
    }

    /// Sets how long a run with nothing left to resume or apply stays. The default is that of `journal.keep`.
    pub fn keep(self, keep: Duration) -> Self {
        Self { keep, ..self }
    }
}

impl FromStr for PostgresSettings {
    type Err = InvalidUrl;

    fn from_str(url: &str) -> Result<Self, InvalidUrl> {
        if !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
            return Err(InvalidUrl("it must begin with `postgres://`".into()));
        }
        // `tokio-postgres` knows no `sslrootcert` and only some modes, so those are taken out for it.
        let (place, query) = url.split_once('?').unwrap_or((url, ""));
        let mut mode = None;
        let mut roots = None;
        let mut others = Vec::new();
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=') {
                Some(("sslmode", value)) => mode = Some(value),
                Some(("sslrootcert", value)) => roots = Some(percent_decode_str(value).decode_utf8_lossy()),
                _ => others.push(pair),
            }
        }
        let parsed = format!("{place}?{}", others.join("&")).parse::<Config>();
        let mut config = parsed.map_err(|error| InvalidUrl(with_causes(&error)))?;
        if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
            return Err(InvalidUrl("it names no host".into()));
        }
        let mode = match mode {
            None | Some("prefer") if is_local(&config) && roots.is_none() => SslMode::Disable,
            // To fall back to plain text would let anyone in between ask for it.
            None | Some("prefer" | "require" | "verify-ca" | "verify-full") => SslMode::Require,
            Some("disable") => SslMode::Disable,
            Some(_) => return Err(InvalidUrl("`sslmode` must be `disable`, `require` or `verify-full`".into())),
        };
        config.ssl_mode(mode);
        if config.get_application_name().is_none() {
            config.application_name("depute");
        }
        let root_certificates = roots.filter(|name| name != "system").map(|name| name.into_owned().into());
        Ok(Self { config, root_certificates, connections: CONNECTIONS, keep: JournalSettings::default().keep })
    }
}

fn is_local(config: &Config) -> bool {
    let is_here = |host: &Host| match host {
        Host::Tcp(name) => name == "localhost" || name.parse().is_ok_and(|address: IpAddr| address.is_loopback()),
        #[cfg(unix)]
        Host::Unix(_) => true,
    };
    config.get_hosts().iter().all(is_here) && config.get_hostaddrs().iter().all(IpAddr::is_loopback)
}

impl fmt::Debug for PostgresSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts = self.config.get_hosts();
        let database = self.config.get_dbname();
        f.debug_struct("PostgresSettings").field("hosts", &hosts).field("database", &database).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str) -> PostgresSettings {
        url.parse().unwrap()
    }

    #[test]
    fn only_this_machine_is_reached_without_tls_unless_the_url_says_otherwise() {
        let cases = [
            ("postgres://localhost/d", SslMode::Disable),
            ("postgres://[::1]:5433/d?sslmode=prefer", SslMode::Disable),
            ("postgres:///d?host=/run/postgresql", SslMode::Disable),
            ("postgres://db.example/d?sslmode=disable", SslMode::Disable),
            ("postgres://db.example/d", SslMode::Require),
            ("postgres://db.example/d?sslmode=prefer", SslMode::Require),
            ("postgres://localhost,db.example/d", SslMode::Require),
            ("postgres://localhost/d?hostaddr=192.0.2.1", SslMode::Require),
            ("postgres://localhost/d?sslmode=verify-full", SslMode::Require),
            ("postgresql://localhost/d?sslrootcert=ca.pem", SslMode::Require),
        ];
        for (url, mode) in cases {
            assert_eq!(parse(url).config.get_ssl_mode(), mode, "{url}");
        }
    }

    #[test]
    fn the_file_of_roots_is_taken_out_and_the_other_parameters_stay() {
        let settings = parse("postgres://h/d?application_name=mine&sslrootcert=/my%20ca.pem&connect_timeout=3");
        assert_eq!(settings.root_certificates, Some("/my ca.pem".into()));
        assert_eq!(settings.config.get_application_name(), Some("mine"));
        assert_eq!(settings.config.get_connect_timeout(), Some(&Duration::from_secs(3)));
        assert_eq!(parse("postgres://h/d?sslrootcert=system").root_certificates, None);
    }

    #[test]
    fn a_bad_url_is_refused_with_its_cause_and_without_its_password() {
        let cases = [
            ("mysql://u:hunter2@h/d", "postgres://"),
            ("postgres://u:hunter2@h/d?sslmode=allow", "sslmode"),
            ("postgres://u:hunter2@h/d?colour=red", "colour"),
            ("postgres://u:hunter2@h:port/d", "port"),
            ("postgres://u:hunter2@/d", "no host"),
        ];
        for (url, cause) in cases {
            let message = url.parse::<PostgresSettings>().unwrap_err().to_string();
            assert!(message.contains(cause) && !message.contains("hunter2"), "{message}");
        }
        assert!(!format!("{:?}", parse("postgres://u:hunter2@h/d")).contains("hunter2"));
    }

    #[test]
    fn the_password_of_the_url_comes_before_the_default_one() {
        let password = |url| parse(url).default_password("other").config.get_password().unwrap().to_vec();
        assert_eq!(password("postgres://u:own@h/d"), b"own");
        assert_eq!(password("postgres://u@h/d"), b"other");
    }
}
