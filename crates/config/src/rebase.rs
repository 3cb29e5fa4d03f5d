//! Makes a settings file from a folder above the workspace mean what it means in that folder.

use std::{collections::BTreeSet, fs, path::Path};

use toml::{Table, Value};

use crate::{
    Paths, ToolRule,
    patterns::{FilePath, PathPattern},
};

/// Rewrites the relative paths of `layer`, which was read from `folder` and has been checked as settings.
pub(crate) fn rebase(layer: &mut Table, folder: &Path, paths: &Paths) -> Result<(), String> {
    let from_folder = Paths { workspace: folder.to_owned(), ..paths.clone() };
    for (table, key) in [("agents", "dirs"), ("sandbox", "readable"), ("sandbox", "writable"), ("sandbox", "hidden")] {
        rewrite_list(layer, table, key, |path| Ok(vec![absolute(path, &from_folder)?]))?;
    }
    for key in ["allow", "ask", "deny"] {
        rewrite_list(layer, "permissions", key, |rule| {
            let rules = rule.parse().and_then(|rule: ToolRule| rule.starting_from(folder, paths.user_home.as_deref()));
            Ok(rules.map_err(|error| error.to_string())?.iter().map(ToolRule::to_string).collect())
        })?;
    }
    let workspace = fs::canonicalize(&paths.workspace).unwrap_or_else(|_| paths.workspace.clone());
    let way_down = workspace.strip_prefix(folder).map_err(|_| "the workspace has moved out of its folder")?;
    rewrite_list(layer, "worktree", "copy", |line| Ok(seen_from_below(line, way_down)))?;

    for provider in named_tables(layer, "providers") {
        if let Some(Value::String(script)) = provider.get_mut("script") {
            *script = absolute(script, &from_folder)?;
        }
    }
    for connector in named_tables(layer, "connectors") {
        rebase_connector(connector, &from_folder)?;
    }
    for program in named_tables(layer, "external") {
        rebase_external_agent(program, &from_folder)?;
    }
    Ok(())
}

fn rebase_connector(connector: &mut Table, from_folder: &Paths) -> Result<(), String> {
    rebase_command(connector, from_folder)?;
    // Nothing says which arguments are paths, so the server starts where they were written.
    let written = connector.get("cwd").and_then(Value::as_str);
    let by_default = connector.contains_key("command").then_some("");
    if let Some(cwd) = written.or(by_default) {
        connector.insert("cwd".into(), absolute(cwd, from_folder)?.into());
    }
    Ok(())
}

fn rebase_external_agent(program: &mut Table, from_folder: &Paths) -> Result<(), String> {
    rebase_command(program, from_folder)?;
    for key in ["readable", "writable"] {
        let Some(Value::Array(list)) = program.get_mut(key) else { continue };
        for path in list {
            if let Some(written) = path.as_str().filter(|written| !starts_with_variable(written)) {
                *path = absolute(written, from_folder)?.into();
            }
        }
    }
    Ok(())
}

fn rebase_command(program: &mut Table, from_folder: &Paths) -> Result<(), String> {
    // A bare name is looked for on `PATH`.
    if let Some(Value::String(command)) = program.get_mut("command")
        && command.contains('/')
        && !starts_with_variable(command)
    {
        *command = absolute(command, from_folder)?;
    }
    Ok(())
}

/// Such a path is left as it is, since the variable may hold an absolute one.
fn starts_with_variable(path: &str) -> bool {
    path.starts_with("${")
}

/// Where `path` leads, with the settings file's folder as the workspace of `from_folder`.
fn absolute(path: &str, from_folder: &Paths) -> Result<String, String> {
    let resolved = from_folder.resolve(path.as_ref());
    resolved.into_os_string().into_string().map_err(|_| format!("`{path}` leads to a path that is not UTF-8"))
}

/// Replaces each text of the list `table.key` with any number of others.
fn rewrite_list(
    layer: &mut Table,
    table: &str,
    key: &str,
    rewrite: impl Fn(&str) -> Result<Vec<String>, String>,
) -> Result<(), String> {
    let Some(Value::Array(list)) = layer.get_mut(table).and_then(|table| table.get_mut(key)) else { return Ok(()) };
    let rewritten = list.iter().filter_map(Value::as_str).map(rewrite).collect::<Result<Vec<_>, _>>()?;
    *list = rewritten.into_iter().flatten().map(Value::String).collect();
    Ok(())
}

/// The tables `[kind.NAME]`.
fn named_tables<'a>(layer: &'a mut Table, kind: &str) -> impl Iterator<Item = &'a mut Table> {
    let tables = layer.get_mut(kind).and_then(Value::as_table_mut).into_iter().flatten();
    tables.filter_map(|(_, table)| table.as_table_mut())
}

/// The lines that match, in the subfolder at `way_down`, what one line of an ignore file matches from above.
fn seen_from_below(line: &str, way_down: &Path) -> Vec<String> {
    let (negation, pattern) = match line.strip_prefix('!') {
        Some(pattern) => ("!", pattern),
        None => ("", line),
    };
    let ending = if pattern.ends_with('/') { "/" } else { "" };
    let mut parts: Vec<_> = pattern.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    if !pattern.trim_end_matches('/').contains('/') {
        parts.insert(0, "**");
    }
    // The indexes from which the pattern can go on, after the folders passed so far.
    let mut positions = BTreeSet::from([0]);
    for name in way_down {
        let mut next = BTreeSet::new();
        while let Some(position) = positions.pop_first() {
            match parts.get(position) {
                // The pattern has matched a folder above, and so all that is below it.
                None => {
                    next.insert(position);
                }
                // It takes this folder and stays, or else takes none and lets the next part try.
                Some(&"**") => {
                    next.insert(position);
                    positions.insert(position + 1);
                }
                Some(part) if matches_name(part, name.as_ref()) => {
                    next.insert(position + 1);
                }
                Some(_) => {}
            }
        }
        positions = next;
    }
    let rest = |position: usize| match &parts[position..] {
        [] => format!("{negation}*"),
        rest => format!("{negation}/{}{ending}", rest.join("/")),
    };
    positions.into_iter().map(rest).collect()
}

fn matches_name(part: &str, name: &Path) -> bool {
    let workspace = Path::new("/");
    let folder = FilePath { path: &workspace.join(name), is_folder: true, workspace, user_home: None };
    format!("./{part}").parse().is_ok_and(|pattern: PathPattern| pattern.matches(folder))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_from_above_matches_the_same_files_in_a_subfolder() {
        let check = |line, expected: &[&str]| assert_eq!(seen_from_below(line, "apps/web".as_ref()), expected);
        check(".env", &["/**/.env"]);
        check("./.env", &[]);
        check("apps/*/cache/", &["/cache/"]);
        check("!apps/web/.env.live", &["!/.env.live"]);
        check("apps/api/.env", &[]);
        check("/apps", &["*"]);
        check("**/web/.env", &["/**/web/.env", "/.env"]);
    }
}
