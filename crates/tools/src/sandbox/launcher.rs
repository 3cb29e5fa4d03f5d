//! The programs that can set up the namespaces of a [`Plan`].

use std::{fs, io, process::Stdio};

use tokio::process::Command;

use super::{
    Sandbox,
    plan::{Plan, View},
};

#[derive(Clone, Copy, Debug)]
pub(super) enum Launcher {
    Bubblewrap,
    /// `unshare`, `mount` and `setpriv`, which nearly every Linux has.
    UtilLinux,
}

impl Launcher {
    pub(super) const ALL: [Self; 2] = [Self::Bubblewrap, Self::UtilLinux];

    /// A command that runs its further arguments inside the sandbox.
    pub(super) fn command(self, sandbox: &Sandbox, plan: &Plan) -> io::Result<Command> {
        let mut command = match self {
            Self::Bubblewrap => bubblewrap(sandbox, plan)?,
            Self::UtilLinux => util_linux(sandbox, plan)?,
        };
        command.env("TMPDIR", &plan.temp);
        Ok(command)
    }

    /// Runs a command that does nothing.
    pub(super) fn probe(self, sandbox: &Sandbox, plan: &Plan) -> io::Result<()> {
        let mut command = self.command(sandbox, plan)?.into_std();
        let output = command.args(["/bin/sh", "-c", ":"]).stdin(Stdio::null()).output()?;
        let complaint = || io::Error::other(String::from_utf8_lossy(&output.stderr).trim());
        output.status.success().then_some(()).ok_or_else(complaint)
    }
}

fn bubblewrap(sandbox: &Sandbox, plan: &Plan) -> io::Result<Command> {
    let mut command = sandbox.environment.command(sandbox.program("bwrap")?);
    command.args(["--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL"]);
    command.args(sandbox.settings.network.then_some("--share-net")).args(["--ro-bind", "/", "/", "--dev", "/dev"]);
    for (path, view) in &plan.views {
        match view {
            View::ReadOnly => command.arg("--ro-bind").arg(path).arg(path),
            View::Writable => command.arg("--bind").arg(path).arg(path),
            View::Hidden => command.arg("--tmpfs").arg(path),
        };
    }
    for (path, _) in plan.views.iter().filter(|&(_, &view)| view == View::Hidden) {
        command.arg("--remount-ro").arg(path);
    }
    // Root can write the kernel's settings under /proc without any capability.
    command.args(["--proc", "/proc", "--remount-ro", "/proc", "--chdir"]).arg(&plan.folder).arg("--");
    Ok(command)
}

fn util_linux(sandbox: &Sandbox, plan: &Plan) -> io::Result<Command> {
    let new_root = plan.temp.with_file_name("root");
    fs::create_dir_all(&new_root)?;
    let mut command = sandbox.environment.command(sandbox.program("unshare")?);
    command.args(["--map-current-user", "--keep-caps", "--mount", "--ipc", "--pid", "--kill-child"]);
    command.args((!sandbox.settings.network).then_some("--net"));
    command.args(["/bin/sh", "-c", include_str!("enter.sh"), "depute-sandbox"]);
    command.arg(sandbox.trusted_path()?).arg(new_root).arg(&plan.folder);
    for (path, view) in &plan.views {
        let kind = match view {
            View::ReadOnly => "ro",
            View::Writable => "rw",
            View::Hidden => "hidden",
        };
        command.arg(kind).arg(path);
    }
    command.arg("--");
    Ok(command)
}
