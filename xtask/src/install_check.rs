//! The ways in which others get Depute: `cargo install` from git or from the packaged crates, and a git dependency.
//!
//! All three start from a clone of what is committed. They are debug builds that share one target folder.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::{
    project::{Project, Run, cargo, command},
    scratch::Scratch,
};

/// The example that a newcomer copies first.
const FIRST_EXAMPLE: &str = "crates/depute/examples/host.rs";

const SCRIPT: &str = r#"
[[lead]]
calls = [{ tool = "__delegate_to", arguments = { target_agent_id = "reviewer", task = "Read notes.md" } }]
[[lead]]
text = "{{results}}"

[[reviewer]]
calls = [{ tool = "read_file", arguments = { path = "notes.md" } }]
[[reviewer]]
text = "{{results}}"
"#;

struct Check<'a> {
    project: &'a Project,
    folder: TempDir,
    clone: PathBuf,
    url: String,
}

pub(crate) fn run(project: &Project) -> Result<()> {
    let folder = TempDir::with_prefix("depute-install-")?;
    let clone = folder.path().join("clone");
    command("git").args(["clone", "--quiet", "."]).arg(&clone).run()?;
    let check = Check { project, url: format!("file://{}", clone.display()), clone, folder };
    check.install("from-git", &["--locked", "--git", &check.url, "depute-cli"]).context("installing from git")?;
    check.install_packaged().context("installing the packaged crates")?;
    check.build_outside_crate().context("depending on `depute` by git URL")?;
    eprintln!("both installs ran a delegation, and an outside crate built {FIRST_EXAMPLE}");
    Ok(())
}

impl Check<'_> {
    fn cargo(&self, words: &str) -> Command {
        let mut cargo = cargo(words);
        cargo.current_dir(self.folder.path()).env("CARGO_TARGET_DIR", self.target());
        cargo.env("CARGO_PROFILE_DEV_DEBUG", "false");
        cargo
    }

    fn target(&self) -> PathBuf {
        self.project.target.join("install-check")
    }

    fn install(&self, root: &str, source: &[&str]) -> Result<()> {
        self.cargo("install --debug --root").arg(root).args(source).run()?;
        delegate(&self.folder.path().join(root).join("bin/depute"))
    }

    fn install_packaged(&self) -> Result<()> {
        let (public, private): (Vec<_>, Vec<_>) = self.project.packages.iter().partition(|it| it.publish.is_none());
        // Installing builds the crates, which is all that verifying them would do.
        let mut package = self.cargo("package --locked --workspace --no-verify");
        package.args(private.iter().flat_map(|it| ["--exclude", &it.name])).current_dir(&self.clone).run()?;

        // No registry has these crates, so each is patched in from its unpacked archive.
        let mut patches = String::from("[patch.crates-io]\n");
        for package in public {
            let name = format!("{}-{}", package.name, package.version);
            let archive = self.target().join(format!("package/{name}.crate"));
            command("tar").arg("-xzf").arg(archive).current_dir(self.folder.path()).run()?;
            if package.name != "depute-cli" {
                patches += &format!("{}.path = {:?}\n", package.name, self.folder.path().join(name));
            }
        }
        fs::write(self.folder.path().join("patches.toml"), patches)?;
        let cli = format!("depute-cli-{}", self.project.package("depute-cli")?.version);
        self.install("from-crates", &["--path", &cli, "--config", "patches.toml"])
    }

    fn build_outside_crate(&self) -> Result<()> {
        let outside = self.folder.path().join("outside");
        self.cargo("new --vcs none outside").run()?;
        fs::copy(self.clone.join(FIRST_EXAMPLE), outside.join("src/main.rs")).context(FIRST_EXAMPLE)?;
        self.cargo("add depute --git").arg(&self.url).current_dir(&outside).run()?;
        self.cargo("add tokio --features macros,rt-multi-thread").current_dir(&outside).run()?;
        self.cargo("build").current_dir(&outside).run()
    }
}

fn delegate(binary: &Path) -> Result<()> {
    let scratch = Scratch::new(binary)?;
    fs::write(scratch.workspace().join("script.toml"), SCRIPT)?;
    scratch.configure("model = 'stub/lead'\nproviders.stub = { kind = 'stub', script = 'script.toml' }")?;
    scratch.define("reviewer", "model: stub/reviewer")?;
    fs::write(scratch.workspace().join("notes.md"), "The password is marmalade.\n")?;
    scratch.check_delegated_read("What is the password?", "marmalade").map(drop)
}
