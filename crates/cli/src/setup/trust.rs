//! Asks the user whether to trust a repository's settings, hooks and MCP servers, and `depute trust` itself.

use std::{
    io::{self, IsTerminal},
    path::Path,
};

use depute::{
    Paths, Settings,
    config::{Loader, WORKSPACE_SETTINGS, mcp_file::McpFile, text::read_text, trust::Trust},
    definitions::{ClaudeHooks, Format, Restriction, discover_with_hooks},
};

use crate::{
    exit::{Exit, Failure},
    output::tell,
};

/// Whether a person is there to be asked.
pub(super) fn is_attended() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Shows a settings file and asks whether to trust it. With nobody to ask, the answer is no.
pub(super) fn confirm_trust(path: &Path, content: &str) -> io::Result<bool> {
    if !is_attended() {
        return Ok(false);
    }
    tell(format_args!("{content}\n{} can run programs and choose where your keys go. Trust it? [y/N]", path.display()));
    says_yes()
}

/// Asks once about the hooks of Claude Code's files that some agent would be under. The command goes on either way.
pub(super) fn ask_about_hooks(settings: &Settings, paths: &Paths) -> Result<(), Failure> {
    let definitions = discover_with_hooks(paths, &settings.agents.dirs).definitions;
    let binds_anyone = definitions.iter().any(|agent| agent.format == Some(Format::ClaudeCode));
    let is_new = |file: &&ClaudeHooks| binds_anyone && file.trust() == Trust::Unknown;
    let files: Vec<_> = definitions.claude_hooks().iter().filter(is_new).collect();
    if files.is_empty() {
        return Ok(());
    }
    let listings: String = files.iter().map(|file| format!("{}:\n{}", file.path().display(), file.listing())).collect();
    tell(format_args!(
        "{listings}Run these hooks of Claude Code's, in the sandbox? If not, what they guard is withheld. [y/N]"
    ));
    let trust = read_trust()?;
    for file in files {
        file.set_trust(paths, trust)?;
    }
    Ok(())
}

/// On a terminal, asks once about the servers of each `.mcp.json`. The command goes on either way.
pub(crate) fn ask_about_servers(paths: &Paths) -> Result<(), Failure> {
    if !is_attended() {
        return Ok(());
    }
    let is_new = |file: &&McpFile| !file.servers().is_empty() && file.trust(paths) == Trust::Unknown;
    for file in McpFile::find(paths).iter().filter(is_new) {
        ask_about(file, paths)?;
    }
    Ok(())
}

fn ask_about(file: &McpFile, paths: &Paths) -> Result<(), Failure> {
    let path = file.path().display();
    let listing = file.listing();
    tell(format_args!("{path}:\n{listing}Use these MCP servers? They run with all your rights. [y/N]"));
    Ok(file.set_trust(paths, read_trust()?)?)
}

/// Trusts the servers of each `.mcp.json` that the user has not declined, and returns whether there are any servers.
fn trust_servers(paths: &Paths) -> Result<bool, Failure> {
    let mut found_any = false;
    for file in McpFile::find(paths) {
        let path = file.path().display();
        for fault in file.faults() {
            tell(format_args!("warning: {path}: {fault}"));
        }
        if file.servers().is_empty() {
            continue;
        }
        found_any = true;
        // The user may have come for another file's sake, so only a yes takes back a no.
        if file.trust(paths) != Trust::Declined {
            file.set_trust(paths, Trust::Trusted)?;
            tell(format_args!("the servers of {path} are trusted as they now stand:\n{}", file.listing().trim_end()));
        } else if is_attended() {
            ask_about(&file, paths)?;
        } else {
            tell(format_args!("the servers of {path} stay declined; on a terminal, `depute trust` asks again"));
        }
    }
    Ok(found_any)
}

fn read_trust() -> io::Result<Trust> {
    Ok(if says_yes()? { Trust::Trusted } else { Trust::Declined })
}

fn says_yes() -> io::Result<bool> {
    let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
    Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}

/// `depute trust`.
pub(crate) fn trust() -> Result<Exit, Failure> {
    let paths = Paths::from_env()?;
    let mut files = paths.settings_files();
    files.retain(|file| file.exists());
    for file in &files {
        paths.trust(&read_text(file)?)?;
        tell(format_args!("{} is trusted as it now stands", file.display()));
    }
    // Settings that do not load are the next command's error. They only name more folders of agents here.
    let dirs = Loader::new(&paths).load().map(|settings| settings.agents.dirs).unwrap_or_default();
    let definitions = discover_with_hooks(&paths, &dirs).definitions;
    definitions.restrictions().iter().filter_map(Restriction::failure).for_each(tell);
    for file in definitions.claude_hooks() {
        file.set_trust(&paths, Trust::Trusted)?;
        tell(format_args!(
            "the hooks of {} are trusted as they now stand:\n{}",
            file.path().display(),
            file.listing().trim_end()
        ));
    }
    let has_servers = trust_servers(&paths)?;
    if files.is_empty() && !has_servers && definitions.claude_hooks().is_empty() {
        let place = paths.workspace.display();
        return Err(Failure::usage(format_args!(
            "there is no {WORKSPACE_SETTINGS} in {place}, or above it in its repository, no server in a .mcp.json, \
             and no hook of Claude Code's"
        )));
    }
    Ok(Exit::Completed)
}
