//! A folder with the server's settings, and the binary running in it.

use std::{fs, path::PathBuf, process::Stdio, time::Duration};

use depute::{
    Paths,
    config::JournalSettings,
    journal::SqliteJournal,
    subagent::{Journal, journal::RunFilter},
};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use crate::{client::Client, model::Model};

/// `acme` and `bolt` have workspaces, and `cloud` has none.
pub(crate) const TENANTS: &str = "
    tenants.acme.token_env = 'ACME'
    tenants.acme.workspace = 'acme'
    tenants.bolt.token_env = 'BOLT'
    tenants.bolt.workspace = 'bolt'
    tenants.cloud.token_env = 'CLOUD'
";
const WORKER: &str = "---\nname: worker\ndescription: Works.\ntools: [read, write, shell]\n---\nWork.\n";

pub(crate) struct Site {
    root: TempDir,
    pub(crate) model: Model,
}

pub(crate) struct Server {
    process: Child,
    pub(crate) url: String,
}

impl Site {
    /// With the usual tenants, and these settings besides.
    pub(crate) async fn new(settings: &str) -> Self {
        let site = Self { root: TempDir::new().unwrap(), model: Model::start().await };
        site.configure(&format!("{TENANTS}{settings}"));
        site.write(".depute/agents/worker.md", WORKER);
        site.write("acme/notes.md", "Acme's plans.");
        site.write("bolt/notes.md", "Bolt's plans.");
        site
    }

    /// Writes the server's file, as an editor on Windows would.
    pub(crate) fn configure(&self, settings: &str) {
        let provider = format!("{{ kind = 'openai', base_url = '{}', max_retries = 0 }}", self.model.url);
        let text = format!("\u{feff}model = 'mock/usual'\nproviders.mock = {provider}\n{settings}");
        self.write("depute-server.toml", &text.replace('\n', "\r\n"));
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.root.path().join("site").join(name)
    }

    pub(crate) fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    pub(crate) fn read(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.path(name)).ok()
    }

    pub(crate) fn home(&self) -> PathBuf {
        self.root.path().join("home")
    }

    /// Whether `shown` has the path of any of the server's folders.
    pub(crate) fn is_named_in(&self, shown: &impl ToString) -> bool {
        shown.to_string().contains(self.root.path().file_name().unwrap().to_str().unwrap())
    }

    pub(crate) fn journal(&self) -> SqliteJournal {
        let paths = Paths { workspace: self.path(""), home: self.home(), user_home: None };
        SqliteJournal::new(&paths, &JournalSettings::default())
    }

    pub(crate) async fn unfinished_runs(&self) -> usize {
        self.journal().search(&RunFilter::unfinished(), 100).await.unwrap().len()
    }

    /// It starts in another folder than that of its file.
    pub(crate) fn command(&self) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_depute-server"));
        command.args(["--listen", "127.0.0.1:0", "--config", "site/depute-server.toml"]).current_dir(self.root.path());
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        command.env("HOME", self.root.path().join("user")).env("DEPUTE_HOME", self.home());
        command.envs(["acme", "bolt", "cloud", "operator"].map(|name| (name.to_uppercase(), token(name))));
        command.stderr(Stdio::piped()).kill_on_drop(true);
        command
    }

    pub(crate) async fn start(&self) -> Server {
        Server::start(&mut self.command()).await
    }
}

impl Server {
    pub(crate) async fn start(command: &mut Command) -> Self {
        let mut process = command.spawn().unwrap();
        let mut log = BufReader::new(process.stderr.take().unwrap()).lines();
        let url = loop {
            let line = soon(log.next_line()).await.unwrap().unwrap();
            eprintln!("{line}");
            if let Some((_, url)) = line.split_once("listening on ") {
                break url.to_owned();
            }
        };
        tokio::spawn(async move {
            while let Ok(Some(line)) = log.next_line().await {
                eprintln!("{line}");
            }
        });
        Self { process, url }
    }

    pub(crate) fn client(&self, name: &str) -> Client {
        Client::new(&self.url, token(name))
    }

    pub(crate) fn terminate(&self) {
        kill_process(Pid::from_raw(self.process.id().unwrap() as i32).unwrap(), Signal::TERM).unwrap();
    }

    pub(crate) async fn exit_code(mut self) -> Option<i32> {
        soon(self.process.wait()).await.unwrap().code()
    }

    pub(crate) async fn kill(mut self) {
        self.process.kill().await.unwrap();
    }
}

/// A site and its running server, and a client for `acme`.
pub(crate) async fn serve(settings: &str) -> (Site, Server, Client) {
    let site = Site::new(settings).await;
    let server = site.start().await;
    let acme = server.client("acme");
    (site, server, acme)
}

pub(crate) fn token(name: &str) -> String {
    format!("the-long-token-of-{name}")
}

/// Fails the test, in place of hanging it, if another process never does its part.
pub(crate) async fn soon<T>(waiting: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(90), waiting).await.unwrap()
}

/// Waits for something that only asking again can show.
pub(crate) async fn eventually(mut has_happened: impl AsyncFnMut() -> bool) {
    soon(async {
        while !has_happened().await {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    })
    .await;
}
