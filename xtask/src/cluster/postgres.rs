//! A Postgres server of the trial's own, on loopback, with a password and a certificate.

use std::{
    env, fs, iter,
    os::unix::{fs::chown, process::CommandExt},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use nix::{sys::signal::Signal, unistd::geteuid};
use tempfile::TempDir;

use super::process::Process;
use crate::{
    loopback::{free_port, make_certificate},
    project::Run,
};

/// Postgres refuses to run as root, so root runs it as `nobody`.
const NOBODY: u32 = 65_534;
const HOW_TO_GET: &str = "Postgres 15 or later is needed, and `initdb` is neither on PATH nor in /usr/lib/postgresql. \
    Install it with `apt-get install postgresql`, `conda install -c conda-forge postgresql` or the like.";

/// SCRAM, which a debug build takes long over, is tried where TLS is.
const ACCESS: &str = "hostssl all all 127.0.0.1/32 scram-sha-256\nhostnossl all all 127.0.0.1/32 password\n";

pub(super) struct Postgres {
    programs: PathBuf,
    process: Option<Process>,
    folder: TempDir,
    pub(super) port: u16,
    pub(super) password: String,
}

impl Postgres {
    pub(super) fn start() -> Result<Self> {
        let (folder, password) = (TempDir::with_prefix("depute-postgres-")?, iter::repeat_with(fastrand::alphanumeric));
        let password: String = password.take(24).collect();
        make_certificate(folder.path(), "DNS:localhost")?;
        fs::write(folder.path().join("password"), &password)?;
        fs::write(folder.path().join("access"), ACCESS)?;
        if geteuid().is_root() {
            for name in [".", "server.key", "server.pem", "password", "access"] {
                chown(folder.path().join(name), Some(NOBODY), Some(NOBODY))?;
            }
        }
        let programs = find_programs()?;
        let mut server = Self { programs, process: None, folder, port: free_port()?, password };
        let flags = "--username=depute --pwfile=password --auth=password --encoding=UTF8 --no-locale --no-sync data";
        server.program("initdb").args(flags.split(' ')).read()?;
        server.resume()?;
        Ok(server)
    }

    /// Starts it on the files that it has.
    pub(super) fn resume(&mut self) -> Result<()> {
        let port = self.port.to_string();
        let mut postgres = self.program("postgres");
        postgres.args(["-D", "data", "-h", "127.0.0.1", "-k", "", "-p", &port, "-l", "-N", "300"]);
        for (setting, file) in [("ssl_cert_file", "server.pem"), ("ssl_key_file", "server.key"), ("hba_file", "access")]
        {
            postgres.arg(format!("--{setting}={}", self.folder.path().join(file).display()));
        }
        let process = Process::start(&mut postgres, &self.folder.path().join("log"))?;
        let is_ready = || self.program("pg_isready").args(["-h", "127.0.0.1", "-p", &port]).read().is_ok();
        self.process = Some(process.until_ready(is_ready)?);
        Ok(())
    }

    /// Stops it as a crash would: the next start has to recover from its log.
    pub(super) fn crash(&mut self) -> Result<()> {
        self.process.take().map_or(Ok(()), |mut process| process.stop(Signal::SIGQUIT).map(drop))
    }

    pub(super) fn process(&self) -> Result<&Process> {
        self.process.as_ref().context("Postgres is down")
    }

    /// With the password, and without a database.
    pub(super) fn url(&self) -> String {
        format!("postgresql://depute:{}@127.0.0.1:{}", self.password, self.port)
    }

    /// The certificate that a client must trust.
    pub(super) fn authority(&self) -> PathBuf {
        self.folder.path().join("ca.pem")
    }

    /// What a statement gives, without any decoration.
    pub(super) fn ask(&self, database: &str, sql: &str) -> Result<String> {
        let mut psql = self.program("psql");
        psql.env("PGPASSWORD", &self.password).args(["-XAt", "-h", "127.0.0.1", "-U", "depute", "-d", database]);
        Ok(psql.args(["-p", &self.port.to_string(), "-c", sql]).read()?.trim().to_owned())
    }

    fn program(&self, name: &str) -> Command {
        let mut command = Command::new(self.programs.join(name));
        command.env_clear().env("HOME", self.folder.path()).current_dir(self.folder.path());
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // SIGKILL would leave its children and its shared memory behind.
        let _ = self.crash();
    }
}

pub(super) fn find_programs() -> Result<PathBuf> {
    // Debian keeps them off PATH, in a folder for each version.
    let mut versions: Vec<_> = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten().collect();
    versions.sort_by_key(fs::DirEntry::file_name);
    let on_path: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    let mut folders = on_path.into_iter().chain(versions.iter().rev().map(|version| version.path().join("bin")));
    let initdb = folders.find_map(|folder| folder.join("initdb").canonicalize().ok());
    initdb.as_deref().and_then(Path::parent).map(Path::to_owned).context(HOW_TO_GET)
}
