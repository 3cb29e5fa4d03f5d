//! nginx in front of the model's server, with TLS, HTTP/2 and compression, under a certificate authority of its own.

use std::{
    fs,
    net::{Ipv4Addr, TcpStream},
    path::PathBuf,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

use crate::{
    loopback::{free_port, make_certificate},
    project::command,
    scratch::KillOnDrop,
};

pub(super) struct Proxy {
    _nginx: KillOnDrop,
    folder: TempDir,
    port: u16,
}

impl Proxy {
    pub(super) fn start(upstream: u16) -> Result<Self> {
        let (folder, port) = (tempfile::tempdir()?, free_port()?);
        make_certificate(folder.path(), "IP:127.0.0.1")?;
        fs::write(folder.path().join("nginx.conf"), settings(port, upstream))?;
        let mut nginx = command("nginx");
        nginx.arg("-p").arg(folder.path()).args(["-c", "nginx.conf", "-e", "stderr"]);
        let mut nginx = KillOnDrop(nginx.spawn().context("`nginx` did not start; is it installed?")?);
        while TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_err() {
            if let Some(status) = nginx.0.try_wait()? {
                bail!("nginx ended ({status})");
            }
            thread::sleep(Duration::from_millis(50));
        }
        Ok(Self { _nginx: nginx, folder, port })
    }

    pub(super) fn url(&self) -> String {
        format!("https://127.0.0.1:{}/v1", self.port)
    }

    /// The certificate that a client must trust.
    pub(super) fn authority(&self) -> PathBuf {
        self.folder.path().join("ca.pem")
    }

    /// How many requests it has passed on. It fails unless each came by HTTP/2 and went back compressed.
    pub(super) fn check_log(&self) -> Result<usize> {
        let log = fs::read_to_string(self.folder.path().join("access.log"))?;
        ensure!(!log.is_empty() && log.lines().all(|line| line == "HTTP/2.0 gzip"), "nginx logged:\n{log}");
        Ok(log.lines().count())
    }
}

fn settings(port: u16, upstream: u16) -> String {
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|it| format!("{it}_temp_path {it};"));
    format!(
        "daemon off; master_process off; pid nginx.pid;
        events {{}}
        http {{
            {}
            log_format wire '$server_protocol $sent_http_content_encoding';
            access_log access.log wire;
            gzip on; gzip_types *; gzip_min_length 0;
            server {{
                listen 127.0.0.1:{port} ssl http2;
                ssl_certificate server.pem; ssl_certificate_key server.key;
                location / {{ proxy_pass http://127.0.0.1:{upstream}; proxy_http_version 1.1; proxy_buffering off; }}
            }}
        }}",
        temporary.join(" ")
    )
}
