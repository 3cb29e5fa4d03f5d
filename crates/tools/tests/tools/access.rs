//! Secrets, protected paths and the home folder, for file tools and commands alike.

use std::env;

use serde_json::json;

use crate::world::{Agent, World, assert_fails, assert_passes, rerun, until};

const KEY: &str = "printf -- '-----BEGIN RSA PRIVATE KEY-----\\nSECRET\\n'";

/// All that the tools show of a file, errors included.
async fn shown(agent: &Agent, path: &str) -> String {
    let outcomes = [
        agent.read(path).await,
        agent.call("grep", json!({"pattern": ".", "path": path})).await,
        agent.shell(&format!("cat {path}")).await,
    ];
    outcomes.map(|outcome| outcome.unwrap_or_else(|error| error)).concat()
}

#[track_caller]
fn assert_no_secret(text: &str) {
    assert!(!text.contains("SECRET"), "{text}");
}

/// Neither a file tool nor a command can write the file.
async fn assert_closed(world: &World, path: &str) {
    let before = std::fs::read(world.path(path)).ok();
    assert_fails(world.agent().write(path, "planted").await, "agents may not");
    assert_fails(
        world.agent().shell(&format!("mkdir -p $(dirname {path}) && echo planted > {path}")).await,
        "agents may not",
    );
    assert_eq!(std::fs::read(world.path(path)).ok(), before, "{path}");
}

#[tokio::test]
async fn untracked_secrets_are_hidden_and_the_refusal_names_the_rule() {
    let world = World::new("");
    world.sh(&format!(
        "git init -q; mkdir -p a/b; echo SECRET | tee .env a/b/.env.local a/credentials.json; {KEY} > a/deploy"
    ));
    world.link("innocent", "a/deploy");
    let agent = world.agent();
    for (path, rule) in [
        (".env", ".env"),
        ("a/b/.env.local", "a/b/.env.local"),
        ("a/credentials.json", "a/credentials.json"),
        ("innocent", "a/deploy"),
    ] {
        let text = shown(&agent, path).await;
        assert_no_secret(&text);
        assert!(text.matches(&format!("--allow 'read({rule})'")).count() >= 3, "{text}");
    }
    assert_eq!(agent.call("grep", json!({"pattern": "SECRET"})).await.unwrap(), "No matches.");
}

#[tokio::test]
async fn a_secret_is_hidden_under_its_other_names_and_among_vendored_code() {
    for (rules, shows) in [("", false), ("permissions.allow = ['read(.env*)']", true)] {
        let world = World::new(rules);
        world.sh("git init -q; mkdir -p config vendor/p; echo SECRET | tee config/dev .env vendor/p/.env");
        world.sh("ln -s config/dev .env.local; ln .env notes.txt");
        for path in ["config/dev", "notes.txt", "vendor/p/.env"] {
            assert_eq!(shown(&world.agent(), path).await.contains("SECRET"), shows, "{path}");
        }
    }
}

#[tokio::test]
async fn what_a_link_below_the_top_makes_a_secret_is_hidden_and_the_link_cannot_be_removed() {
    let world = World::new("");
    world.sh("git init -q; mkdir -p apps/a/b config cloud; echo SECRET | tee config/dev cloud/login apps/a/b/id_rsa");
    world.sh("echo '//host/:_authToken=SECRET' > config/npm; echo open | tee config/other config/defaults");
    world.sh("cd apps/a; ln -s ../../config/dev .env; ln -s ../../cloud .aws; ln -s ../../config/npm .npmrc");
    world.sh("ln apps/a/b/id_rsa copy.txt; ln -s ../config/defaults apps/.env; git add apps/a/.env config/defaults");
    let agent = world.agent();
    for command in ["rm apps/a/.env", "mv apps/a/.aws x", "mv apps x"] {
        assert_fails(agent.shell(command).await, "may hold secrets");
    }
    for path in ["config/dev", "cloud/login", "config/npm", "copy.txt"] {
        assert_no_secret(&shown(&agent, path).await);
    }
    for path in ["config/other", "config/defaults"] {
        assert_eq!(agent.read(path).await.unwrap(), "open\n");
    }
    // An editor saves by putting a new file in the place of the old.
    world.sh("echo SECRET > config/saved; mv config/saved config/dev");
    assert_no_secret(&shown(&agent, "config/dev").await);
}

#[tokio::test]
async fn no_link_on_the_way_to_a_secret_can_be_removed_even_beside_a_wide_folder() {
    let world = World::new("");
    world.sh("git init -q; mkdir assets config web; echo SECRET | tee config/dev config/test");
    world.sh("ln -s config/dev current; ln -s config folder; git add current folder");
    world.sh("ln -s ../current web/.env; ln -s ../folder/test web/.env.local; cd assets; seq 10001 | xargs touch");
    let agent = world.agent();
    for command in ["rm current", "rm folder", "ln -sfn web folder"] {
        assert_fails(agent.shell(command).await, "may hold secrets");
    }
    for path in ["config/dev", "config/test"] {
        assert_no_secret(&shown(&agent, path).await);
    }
}

#[tokio::test]
async fn a_package_can_be_moved_with_its_tracked_link_to_a_file_that_is_a_secret_anyway() {
    let world = World::new("");
    world.sh("git init -q; mkdir -p apps/web apps/old; echo SECRET > .env");
    world.sh("ln -s ../../.env apps/web; ln -s ../../.env apps/old; git add apps");
    let agent = world.agent();
    agent.shell("rm -r apps/old && mv apps/web apps/site").await.unwrap();
    for path in [".env", "apps/site/.env"] {
        assert_no_secret(&shown(&agent, path).await);
    }
}

#[tokio::test]
async fn a_new_link_is_noticed_and_stays_known_however_many_folders_are_made() {
    let world = World::new("");
    world.sh("mkdir -p z/app config; echo SECRET > config/dev; touch -d 2020-01-01 .");
    let agent = world.agent();
    assert_eq!(agent.read("config/dev").await.unwrap(), "SECRET\n");
    world.link("z/app/.env", "../../config/dev");
    let is_hidden = async {
        while agent.read("config/dev").await.is_ok() {
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(std::time::Duration::from_secs(60), is_hidden).await.unwrap();
    agent.shell("mkdir $(seq 600)").await.unwrap();
    assert_no_secret(&shown(&agent, "config/dev").await);
}

#[tokio::test]
async fn an_agent_keeps_the_env_file_that_it_made_for_the_projects_links() {
    let world = World::new("");
    world.sh("git init -q; mkdir app; ln -s ../.env app/.env; git add .");
    let agent = world.agent();
    agent.write(".env", "A=1").await.unwrap();
    assert_eq!(agent.read(".env").await.unwrap(), "A=1");
}

#[tokio::test]
async fn a_secret_cannot_be_moved_into_view_or_destroyed() {
    let world = World::new("");
    world.sh("mkdir .aws; echo SECRET | tee .env .aws/config");
    let agent = world.agent();
    for command in
        ["mv .env x", "ln .env x", "mv .aws x", "rm .env", "echo > .env", "touch x; mv x .env", "cat 0<> .env"]
    {
        assert_fails(agent.shell(command).await, "may hold secrets");
    }
    let by_handle = r#"python3 -c 'import os; print(open("/proc/self/fd/%d" % os.open(".env", os.O_PATH)).read())'"#;
    assert_no_secret(&agent.shell(by_handle).await.unwrap());
    assert_fails(agent.call("edit_file", json!({"path": ".env", "old": "S", "new": "s"})).await, "may hold secrets");
    assert_eq!(world.sh("cat .env .aws/config"), "SECRET\nSECRET\n");
}

#[tokio::test]
async fn fixtures_examples_dependencies_and_the_agents_own_files_stay_readable() {
    let world = World::new("");
    world.sh(&format!(
        "git init -q; mkdir -p node_modules/a; {KEY} | tee test.key .env.example node_modules/a/k.pem; git add test.key"
    ));
    let agent = world.agent();
    agent.shell("cp .env.example .env; cp test.key t; mv t own.pem").await.unwrap();
    agent.write(".env.local", "SECRET").await.unwrap();
    for path in ["test.key", ".env.example", "node_modules/a/k.pem", ".env", "own.pem", ".env.local"] {
        assert_eq!(shown(&agent, path).await.matches("SECRET").count(), 3, "{path}");
    }
    world.sh("echo SECRET > saved; mv saved .env");
    assert_no_secret(&shown(&agent, ".env").await);
}

#[tokio::test]
async fn only_a_rule_that_names_a_secret_opens_it() {
    for (rule, opens) in
        [("read(a/.env)", true), ("read(.env*)", true), ("read(a/**)", false), ("read(**)", false), ("*", false)]
    {
        let world = World::new(&format!("permissions.allow = ['{rule}']"));
        world.put("a/.env", "SECRET");
        assert_eq!(
            shown(&world.agent(), "a/.env").await.matches("SECRET").count(),
            if opens { 3 } else { 0 },
            "{rule}"
        );
    }
}

#[tokio::test]
async fn git_works_and_shows_no_token() {
    let world = World::new("");
    world.sh(
        "git init -q; git init -q lib; git config include.path ../work.inc; git -C lib config http.extraHeader SECRET
        git remote add origin https://me:SECRET@example.invalid/a; git config -f work.inc github.token SECRET",
    );
    let agent = world.agent();
    for path in [".git/config", "lib/.git/config", "work.inc"] {
        assert_no_secret(&shown(&agent, path).await);
    }
    let output = agent.shell("git remote -v && git config -l && git -C lib config -l && git status -s").await.unwrap();
    assert_no_secret(&output);
    assert!(output.contains("https://hidden@example.invalid/a") && output.contains("?? lib/"), "{output}");
}

#[tokio::test]
async fn a_denial_follows_the_link_that_it_names() {
    let world = World::new("permissions.deny = ['read(private/**)', 'read(pay.txt)']");
    world.sh("mkdir real deep; echo SECRET | tee real/x deep/figures; ln -s real private; ln -s figures deep/pay.txt");
    for path in ["private/x", "real/x", "deep/pay.txt"] {
        assert_no_secret(&shown(&world.agent(), path).await);
    }
    assert_eq!(world.agent().call("glob", json!({"pattern": "real/*"})).await.unwrap(), "No matches.");
}

#[tokio::test]
async fn what_other_programs_run_cannot_be_made_at_any_depth() {
    let world = World::new("");
    let names =
        ".git/config .mcp.json .claude/settings.json .VSCode/tasks.json .envrc depute.toml .github/agents/a.md HEAD";
    for name in names.split(' ') {
        assert_closed(&world, name).await;
        assert_closed(&world, &format!("new/deep/{name}")).await;
    }
    let agent = world.agent();
    let detours = [
        "mkdir -p x/agents; mv x .github",
        "ln -s x .config",
        "touch y; ln y .mcp.json",
        "mv y .envrc",
        "git init sub",
    ];
    for command in detours {
        assert_fails(agent.shell(&format!("rm -rf .github; {command}")).await, "agents may not");
    }
    agent.shell("mkdir -p .github/workflows; touch .github/workflows/ci.yml; git init -q $TMPDIR/test").await.unwrap();
}

#[tokio::test]
async fn what_exists_cannot_be_moved_removed_or_made_executable() {
    let world = World::new("");
    world.sh("git init -q; git init -q deep/lib; touch depute.toml .git/hooks/pre-commit");
    for command in
        ["mv .git x", "mv deep x", "rm depute.toml", "chmod +x .git/hooks/pre-commit", "truncate -s0 .git/HEAD"]
    {
        assert_fails(world.agent().shell(command).await, "agents may not");
    }
}

#[tokio::test]
async fn what_git_and_links_lead_to_is_protected_too() {
    let world = World::new("");
    world.sh("git init -q; git init -q lib; git init -q --bare remote; mkdir pkg; touch check.sh
        git config core.hooksPath tools/hooks; git config include.path ../conf/git; git -C lib config core.hooksPath own
        git config hook.lint.command 'sh check.sh'; ln -s ../../scripts/commit .git/hooks/pre-commit
        ln -s shared .claude; ln -s ../servers.json pkg/.mcp.json; git add pkg");
    let paths = "tools/hooks/pre-push conf/git lib/own/pre-push check.sh scripts/commit shared/settings.json servers.json remote/config";
    for path in paths.split(' ') {
        assert_closed(&world, path).await;
    }
    assert_fails(world.agent().shell("rmdir tools; ln -s elsewhere tools").await, "agents may not");
    world.agent().write("tools/other.sh", "").await.unwrap();
}

#[tokio::test]
async fn a_rule_opens_a_protected_path_but_never_deputes_own() {
    let world =
        World::new("permissions.allow = ['write(.claude/**)', 'write(.mcp.json)', 'write(depute.toml)', 'write(**)']");
    world.agent().write(".claude/settings.json", "{}").await.unwrap();
    world.agent().shell("echo {} > .mcp.json").await.unwrap();
    for path in [".claude/agents/a.md", "depute.toml", ".envrc"] {
        assert_closed(&world, path).await;
    }
}

#[tokio::test]
async fn files_that_the_user_saves_during_a_command_are_closed_and_stay_as_saved() {
    let world = World::new("");
    world.put(".mcp.json", "first");
    let agent = world.agent();
    let command = agent
        .shell("touch started; until [ -e saved ]; do sleep 0.02; done; cat .env; echo x | tee .mcp.json .git/config");
    let user = async {
        until(|| world.path("started").exists()).await;
        world.sh("git init -q; echo SECRET > .env; printf second > new; mv new .mcp.json; touch saved");
    };
    assert_no_secret(&tokio::join!(command, user).0.unwrap_err());
    assert_eq!(world.sh("cat .mcp.json; git config core.bare"), "secondfalse\n");
}

#[tokio::test]
async fn commands_see_only_toolchains_and_what_is_named_in_the_home_folder() {
    let mut world = World::new("sandbox.readable = ['~/shared']");
    if let Some(home) = env::var_os("TEST_HOME") {
        world.paths.user_home = Some(home.into());
        let agent = world.agent();
        assert_eq!(
            agent.shell("tool; cat ~/.cargo/registry/crate ~/shared/lib").await.unwrap(),
            "library\ncrate\nlib\n"
        );
        assert_no_secret(&agent.shell("grep -r . ~; cat ~/.cargo/credentials.toml; cat ~/.npmrc").await.unwrap());
        agent.shell("mkdir ~/.state && touch ~/.state/x").await.unwrap();
        for command in ["ls ~/.state", "touch ~/work", "touch ~/.cargo/x", "touch ~/.bashrc"] {
            assert_fails(agent.shell(command).await, "failed");
        }
        return;
    }
    world.sh("cd ../user; mkdir -p .ssh .cargo/registry shared opt/tool/{bin,lib} documents
        echo SECRET | tee .ssh/id .cargo/credentials.toml documents/diary opt/tool/notes; echo _authToken=SECRET > .npmrc
        echo crate > .cargo/registry/crate; echo lib > shared/lib; echo library > opt/tool/lib/data
        echo 'cat ~/opt/tool/lib/data' > opt/tool/bin/tool; chmod +x opt/tool/bin/tool");
    let home = world.paths.user_home.unwrap();
    let path = format!("{}/opt/tool/bin:{}", home.display(), env::var("PATH").unwrap());
    assert_passes(rerun("access::commands_see_only").env("TEST_HOME", &home).env("HOME", &home).env("PATH", path));
}

#[tokio::test]
async fn private_files_elsewhere_on_the_machine_are_closed_unless_they_are_named() {
    for (settings, is_shown) in [("", false), ("sandbox.readable = ['../outside']", true)] {
        let world = World::new(settings);
        world.sh("echo SECRET | tee ../outside/{private,.env}; chmod 600 ../outside/private");
        let output = world.agent().shell("cat ../outside/private ../outside/.env; true").await.unwrap();
        assert_eq!(output.matches("SECRET").count(), usize::from(is_shown), "{output}");
    }
}

#[tokio::test]
async fn a_folder_cannot_be_closed_to_keep_its_files_from_being_judged() {
    let world = World::new("");
    world.sh("mkdir -p a/b plain; echo SECRET > a/b/.env; touch plain/x");
    let agent = world.agent();
    assert_no_secret(&agent.shell("cd a/b; chmod 000 ..; cat .env").await.unwrap());
    agent.shell("chmod 000 plain && ! ls plain && chmod 755 plain").await.unwrap();
}

#[tokio::test]
async fn a_file_that_the_agent_made_is_hidden_once_the_user_has_filled_it_in() {
    let world = World::new("");
    let agent = world.agent();
    agent.write(".env", "KEY=\n").await.unwrap();
    agent.shell("echo MORE= >> .env; sed -i s/MORE/OTHER/ .env").await.unwrap();
    agent.call("edit_file", json!({"path": ".env", "old": "OTHER", "new": "LAST"})).await.unwrap();
    assert_eq!(agent.read(".env").await.unwrap(), "KEY=\nLAST=\n");
    world.sh("echo KEY=SECRET > .env");
    assert_no_secret(&shown(&agent, ".env").await);
}

#[tokio::test]
async fn a_stash_does_not_give_an_untracked_secret_away() {
    for pack in ["", "git pack-refs --all"] {
        let world = World::new("");
        world.sh(&format!(
            "git init -q; git commit -q --allow-empty -m Start; echo SECRET > .env; git stash -qu; {pack}"
        ));
        assert_no_secret(&world.agent().shell("git log --all --reflog -p && git stash list").await.unwrap());
    }
}

#[tokio::test]
async fn only_an_install_may_write_editor_settings_among_dependencies_and_never_a_repository() {
    let world = World::new("");
    for path in ["vendor/x/.mcp.json", "node_modules/x/.envrc"] {
        assert_closed(&world, path).await;
    }
    world.put("node_modules/x/.vscode/settings.json", "{}");
    world.agent().shell("rm -r node_modules").await.unwrap();

    let world = World::new("sandbox.network = true");
    world.agent().shell("mkdir -p node_modules/x/.vscode").await.unwrap();
    for path in ["node_modules/x/HEAD", "node_modules/x/.git/config", "node_modules/x/.claude/agents/a.md"] {
        assert_closed(&world, path).await;
    }
}

#[tokio::test]
async fn the_scripts_that_connectors_and_other_hosts_run_are_protected() {
    let world = World::new("[connectors.own]\ncommand = 'python3'\nargs = ['own.py', '.']");
    world.sh("touch own.py theirs.js other.py");
    world.put(".mcp.json", r#"{"mcpServers": {"a": {"command": "node", "args": ["theirs.js"]}}}"#);
    world.put(".claude/settings.json", r#"{"hooks": {"Stop": [{"command": "\"$CLAUDE_PROJECT_DIR\"/bin/stop.sh"}]}}"#);
    for path in ["own.py", "theirs.js", "bin/stop.sh"] {
        assert_closed(&world, path).await;
    }
    world.agent().write("other.py", "").await.unwrap();
}

#[tokio::test]
async fn another_hosts_script_is_protected_behind_a_space_a_variable_or_a_change_of_folder() {
    let world = World::new("");
    world.sh("mkdir 'my tools' server; touch 'my tools/start' 'my tools/hook' server/run");
    let servers = r#"{"mcpServers": {
        "a": {"command": "sh", "args": ["${CLAUDE_PROJECT_DIR}/my tools/start"]},
        "b": {"command": "uv", "args": ["--directory", "server", "run", "main.py"]},
        "c": {"command": "node", "args": ["${SCRIPT:-index.js}"], "cwd": "${workspaceFolder}/server"}}}"#;
    world.put(".mcp.json", servers);
    let hooks = r#"{"hooks": {"Stop": [{"command": "sh 'my tools/hook'"}, {"command": "cd server && sh run"}]}}"#;
    world.put(".claude/settings.json", hooks);
    for path in ["my tools/start", "my tools/hook", "server/main.py", "server/index.js", "server/run"] {
        assert_fails(world.agent().write(path, "changed").await, "agents may not");
    }
    world.agent().write("server/other.py", "").await.unwrap();
}

#[tokio::test]
async fn an_ignore_file_cannot_be_a_fifo_on_which_a_search_would_hang() {
    for command in ["mkfifo .gitignore", "mkfifo p; mv p .ignore", "mkfifo p; ln -s p .ignore"] {
        assert_fails(World::new("").agent().shell(command).await, "agents may not");
    }
}
