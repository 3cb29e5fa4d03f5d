//! Over random trees, links and lines of descent, file tools and commands are denied the same files.

use std::{fs, path::PathBuf};

use depute_config::{
    Access, ToolRule, ToolRules,
    patterns::{FilePath, FileUse, PathPattern},
};
use depute_llm::{ToolContext, ToolPolicy};
use fastrand::Rng;

use crate::world::{Agent, World};

const FOLDERS: [&str; 5] = ["", "a/", "b/", "a/b/", "b/a/"];
const FILES: [&str; 4] = ["x.rs", "y.md", ".env", ".mcp.json"];
const PATTERNS: [&str; 10] = ["a", "b/", "a/**", "/b/*", "*.rs", "**/b/*.md", "a/b/x.rs", "link0", "link1/*", "/y.md"];

/// The denials of a ceiling, and of each agent below it.
type Descent = Vec<Vec<(FileUse, PathPattern)>>;

fn pick<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

/// Returns paths to files, some of which lead through links.
fn plant_tree(random: &mut Rng, world: &World) -> Vec<String> {
    let mut files: Vec<_> = FOLDERS.iter().flat_map(|folder| FILES.map(|file| format!("{folder}{file}"))).collect();
    files.iter().for_each(|file| world.put(file, "CONTENT\n"));
    let (file, folder) = (files[random.usize(..files.len())].clone(), pick(random, &FOLDERS[1..]));
    world.link("link0", if random.bool() { file.into() } else { world.path(file) });
    world.link("link1", folder);
    world.link("a/link2", "../link1");
    files.push("link0".into());
    files.extend(FILES.iter().flat_map(|file| [format!("link1/{file}"), format!("a/link2/{file}")]));
    files
}

fn random_descent(random: &mut Rng) -> Descent {
    let denial = |random: &mut Rng| (FileUse::ALL[random.usize(..2)], pick(random, &PATTERNS).parse().unwrap());
    (0..random.usize(1..4)).map(|_| (0..random.usize(..3)).map(|_| denial(random)).collect()).collect()
}

fn agent_below(world: &World, descent: &Descent) -> Agent {
    let rules = |denials: &Vec<(FileUse, PathPattern)>| {
        let denials = denials.iter().map(|(file_use, pattern)| ToolRule::for_paths(*file_use, pattern.clone()));
        ToolRules::default().then(Access::Deny, denials).then(Access::Allow, [ToolRule::any()])
    };
    let Agent { tools, .. } = world.agent();
    let mut specs = tools.specs();
    for spec in &mut specs {
        let ceiling = ToolPolicy::of(spec, &rules(&descent[0]));
        spec.policy = descent[1..].iter().fold(ceiling, |policy, denials| policy.narrowed(spec, &rules(denials)));
    }
    Agent { tools, context: ToolContext::new("agent", &*world.paths.workspace).with_tools(specs) }
}

/// Whether some ancestor denies the file under its real path or as it is spelled, or it is closed by its name.
fn must_be_closed(world: &World, descent: &Descent, path: &str, file_use: FileUse) -> bool {
    let workspace = &world.paths.workspace;
    let names: [PathBuf; 2] = [world.path(path), fs::canonicalize(world.path(path)).unwrap()];
    let binding = descent.iter().flatten().filter(|(denied, _)| *denied == FileUse::Read || *denied == file_use);
    let is_denied = binding.into_iter().any(|(_, pattern)| {
        names.iter().any(|path| pattern.matches(FilePath { path, is_folder: false, workspace, user_home: None }))
    });
    is_denied || names[1].ends_with(".env") || (file_use == FileUse::Write && names[1].ends_with(".mcp.json"))
}

#[tokio::test]
async fn file_tools_and_commands_are_denied_the_same_files() {
    let (mut open, mut closed) = (0, 0);
    for seed in 0..40 {
        let (mut random, world) = (Rng::with_seed(seed), World::new(""));
        let (paths, descent) = (plant_tree(&mut random, &world), random_descent(&mut random));
        let agent = agent_below(&world, &descent);
        let probe = r#"read -r text < $f; [ "$text" = CONTENT ]; printf $?; text=; true >> $f; echo $?"#;
        let by_command = agent.shell(&format!("for f in {}; do {probe}; done 2>&-", paths.join(" "))).await.unwrap();
        // A rule that names a link also closes what it leads to, which the oracle does not work out.
        let names_a_link = descent.iter().flatten().any(|(_, pattern)| pattern.to_string().starts_with("link"));

        for (path, statuses) in paths.iter().zip(by_command.lines()) {
            let by_tools = [agent.read(path).await.is_ok(), agent.write(path, "CONTENT\n").await.is_ok()];
            for ((file_use, by_tool), status) in FileUse::ALL.into_iter().zip(by_tools).zip(statuses.chars()) {
                let case = format!("seed {seed}: {file_use:?} of {path} under {descent:?}");
                assert_eq!(by_tool, status == '0', "{case}");
                let must_be_closed = must_be_closed(&world, &descent, path, file_use);
                assert!(!(by_tool && must_be_closed), "{case}");
                assert!(by_tool || must_be_closed || names_a_link || path.contains("link2"), "{case}");
                *(if by_tool { &mut open } else { &mut closed }) += 1;
            }
        }
    }
    assert!(open > 500 && closed > 500, "{open} open, {closed} closed");
}
