//! A folder with scripted agents, in which the real binary runs: through pipes, or on a terminal.

use std::{
    fs,
    io::Write,
    path::PathBuf,
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use tempfile::TempDir;

use crate::terminal::Terminal;

const BINARY: &str = env!("CARGO_BIN_EXE_depute");
const SETTINGS: &str = r#"
model = "stub/lead"
providers.stub = { kind = "stub", script = "script.toml" }
models."stub/lead".price = { input = 3.0, output = 15.0 }
models."stub/worker".price = { input = 1.0, output = 5.0 }
"#;
const WORKER: &str = "---\nname: worker\ndescription: Works.\nmodel: stub/worker\ntools: [read, write]\n---\nWork.\n";

pub(crate) struct Project {
    root: TempDir,
    variables: Vec<(&'static str, String)>,
}

pub(crate) struct Ran {
    pub(crate) code: Option<i32>,
    pub(crate) out: String,
    pub(crate) err: String,
}

impl Project {
    /// The lead and the agent `worker` follow the models of those names in `script`.
    pub(crate) fn new(script: &str, more_settings: &str) -> Self {
        let project = Self { root: TempDir::new().unwrap(), variables: Vec::new() };
        for (name, content) in [
            (".depute/agents/worker.md", WORKER),
            ("script.toml", script),
            ("../home/config.toml", &*format!("{SETTINGS}{more_settings}")),
        ] {
            fs::create_dir_all(project.path(name).parent().unwrap()).unwrap();
            fs::write(project.path(name), content).unwrap();
        }
        project
    }

    /// Sets a variable for all later commands.
    #[cfg(target_os = "linux")]
    pub(crate) fn export(&mut self, name: &'static str, value: &str) {
        self.variables.push((name, value.into()));
    }

    pub(crate) fn give_worker_a_shell(&self) {
        fs::write(self.path(".depute/agents/worker.md"), WORKER.replace("write]", "shell]")).unwrap();
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.root.path().join("work").join(name)
    }

    pub(crate) fn run(&self, arguments: &[&str], input: &str) -> Ran {
        self.run_on_bytes(arguments, input.as_bytes())
    }

    pub(crate) fn run_on_bytes(&self, arguments: &[&str], input: &[u8]) -> Ran {
        let mut child = self.start_with_input(arguments);
        child.stdin.take().unwrap().write_all(input).unwrap();
        let output = child.wait_with_output().unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Ran { code: output.status.code(), out, err }
    }

    /// What a command prints with `--json`.
    pub(crate) fn json(&self, arguments: &[&str]) -> serde_json::Value {
        let ran = self.run(&[arguments, &["--json"]].concat(), "");
        serde_json::from_str(&ran.out).unwrap_or_else(|_| panic!("{}{}", ran.out, ran.err))
    }

    /// The same as [`start_with_input`](Self::start_with_input), but `run` is not left waiting for its input.
    pub(crate) fn start(&self, arguments: &[&str]) -> Child {
        let mut child = self.start_with_input(arguments);
        child.stdin.take_if(|_| arguments[0] == "run");
        child
    }

    /// Starts the binary, with a pipe for each of its streams.
    pub(crate) fn start_with_input(&self, arguments: &[&str]) -> Child {
        let mut command = self.command(BINARY);
        command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command.spawn().unwrap()
    }

    /// Runs a shell command in which `depute` is the binary. Its status is then shown as `exit=N`.
    pub(crate) fn terminal(&self, command: &str) -> Terminal {
        let script = format!("depute() {{ \"$BINARY\" \"$@\"; }}; trap : INT; {command}; echo exit=$?; exec cat");
        Terminal::open(self.command("/bin/sh").args(["-c", &script]))
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.path("")).env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        command.env("HOME", self.root.path()).env("DEPUTE_HOME", self.root.path().join("home"));
        command.env("BINARY", BINARY).env("LANG", "C.UTF-8").envs(self.variables.iter().cloned());
        command
    }
}

/// Waits for something that another process brings about.
#[track_caller]
pub(crate) fn eventually(what: &str, mut has_happened: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !has_happened() {
        assert!(Instant::now() < deadline, "never saw {what}");
        thread::sleep(Duration::from_millis(20));
    }
}

#[cfg(unix)]
pub(crate) fn signal(child: &Child, signal: rustix::process::Signal) {
    rustix::process::kill_process(rustix::process::Pid::from_child(child), signal).unwrap();
}

#[track_caller]
pub(crate) fn exit_code(child: &mut Child) -> Option<i32> {
    eventually("the exit", || child.try_wait().unwrap().is_some());
    child.wait().unwrap().code()
}

/// A lead that gives each task to `worker`, and answers with their results.
pub(crate) fn lead_with(tasks: &[&str]) -> String {
    let call =
        |task| format!("{{ tool = '__delegate_to', arguments = {{ target_agent_id = 'worker', task = \"{task}\" }} }}");
    let calls: Vec<_> = tasks.iter().map(call).collect();
    format!("[[lead]]\ncalls = [{}]\n[[lead]]\ntext = 'Lead: {{{{results}}}}'\n", calls.join(", "))
}

/// A call of `shell`, as a script spells it.
pub(crate) fn shell(command: &str) -> String {
    format!("{{ tool = 'shell', arguments = {{ command = '{command}' }} }}")
}

pub(crate) const ECHOING_WORKER: &str = "[[worker]]\ntext = 'did {{task}}'\n";

/// It writes `TASK-1` and then `TASK-2`, each of which needs approval.
pub(crate) const WRITING_WORKER: &str = r#"
[[worker]]
calls = [
  { tool = "write_file", arguments = { path = "{{task}}-1", content = "first\n" } },
  { tool = "write_file", arguments = { path = "{{task}}-2", content = "second\n" } },
]
[[worker]]
text = "wrote {{task}}"
"#;

/// Settings for `flaky/m`, a local model whose first reply breaks off after `Void`, and whose second is `Whole`.
pub(crate) fn flaky_model() -> String {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/v1", listener.local_addr().unwrap());
    let chunk = |text, finish| {
        format!(
            "data: {{\"choices\":[{{\"index\":0,\"delta\":{{\"content\":\"{text}\"}},\"finish_reason\":{finish}}}]}}\n\n"
        )
    };
    let bodies = [chunk("Void", "null"), chunk("Whole", "\"stop\"") + "data: [DONE]\n\n"];
    thread::spawn(move || {
        for body in bodies {
            let mut stream = listener.accept().unwrap().0;
            std::io::Read::read_exact(&mut stream, &mut [0]).unwrap();
            write!(stream, "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\n{body}")
                .unwrap();
            stream.shutdown(std::net::Shutdown::Write).unwrap();
            let _ = std::io::copy(&mut stream, &mut std::io::sink());
        }
    });
    format!("providers.flaky = {{ kind = 'openai', base_url = '{url}' }}\n")
}
