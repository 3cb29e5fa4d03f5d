//! What the servers that the tasks start on loopback need: a port and a certificate.

use std::{
    io,
    net::{Ipv4Addr, TcpListener},
    path::Path,
};

use anyhow::Result;

use crate::project::{Run, command};

const NEW_KEY: &str = "req -x509 -nodes -days 1 -newkey ec -pkeyopt ec_paramgen_curve:P-256";
const AUTHORITY: &str = "-subj /CN=depute-trial -keyout ca.key -out ca.pem";
const SERVER: &str = "-subj /CN=localhost -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key \
                      -addext basicConstraints=CA:FALSE";

pub(crate) fn free_port() -> io::Result<u16> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port())
}

/// Writes `server.pem` and `server.key` for `name`, such as `DNS:localhost`, and the `ca.pem` that a client must trust.
pub(crate) fn make_certificate(folder: &Path, name: &str) -> Result<()> {
    for subject in [AUTHORITY, &format!("{SERVER} -addext subjectAltName={name}")] {
        let words = NEW_KEY.split_whitespace().chain(subject.split_whitespace());
        command("openssl").current_dir(folder).args(words).read()?;
    }
    Ok(())
}
