//! What an agent in a worktree sees and runs.

use std::env;

use depute_subagent::{Ending, Isolation};
use serde_json::json;

use crate::{
    repository::{Repository, applied},
    world::{World, assert_fails, until, without_namespaces},
};

const DEPENDENCIES: &str =
    "echo node_modules/ >> .gitignore; mkdir -p node_modules/dep pkg/deep; echo pkg > pkg/deep/index
    echo dep > node_modules/dep/index; ln -s $PWD/pkg node_modules/linked; echo made > pkg/deep/made.log";

#[tokio::test]
async fn commands_and_file_tools_see_the_borrowed_files_at_the_workspaces_path() {
    for settings in ["", "sandbox.enabled = false"] {
        let repository = Repository::new(settings, DEPENDENCIES);
        let (world, worktree) = (&repository.world, repository.create("echo own > pkg/deep/index").await);
        let agent = repository.agent(&worktree);
        let seen = agent.shell("pwd; cat node_modules/dep/index node_modules/linked/deep/{index,made.log}").await;
        assert_eq!(seen.unwrap(), format!("{}\ndep\nown\nmade\n", world.paths.workspace.display()));
        assert_eq!(agent.read(world.path("node_modules/linked/deep/index")).await.unwrap(), "own\n");
        assert_eq!(
            agent.call("grep", json!({"pattern": "^dep", "path": "node_modules"})).await.unwrap(),
            "node_modules/dep/index:1:dep\n"
        );
        assert_eq!(agent.call("glob", json!({"pattern": "pkg/deep/*"})).await.unwrap(), "pkg/deep/index\n");

        agent.shell("echo changed > node_modules/dep/index; mv b node_modules; rm pkg/deep/made.log").await.unwrap();
        assert_eq!(agent.read("node_modules/dep/index").await.unwrap(), "changed\n");
        assert_eq!(
            agent.shell("rm -r node_modules; mkdir node_modules; ls node_modules pkg/deep").await.unwrap(),
            "node_modules:\n\npkg/deep:\nindex\n"
        );
        assert_eq!(world.sh("cat node_modules/dep/index pkg/deep/* b"), "dep\npkg\nmade\nb\n");
        assert_eq!(repository.changed(&worktree).await, ["b", "pkg/deep/index"]);
    }
}

#[tokio::test]
async fn nothing_that_is_ignored_is_copied() {
    let repository = Repository::new("", DEPENDENCIES);
    let worktree = repository.create("").await;
    assert_eq!(repository.sh(&worktree, "ls . pkg/deep | xargs"), ".: a b pkg pkg/deep: index\n");
}

#[tokio::test]
async fn what_the_user_does_later_stays_out() {
    let repository = Repository::new("", DEPENDENCIES);
    let worktree = repository.create("rm b").await;
    let agent = repository.agent(&worktree);
    let before = agent.shell("cat a; find . -path ./.git -prune -o -print | sort").await.unwrap();
    repository.world.sh("echo later | tee a b new pkg/new pkg/deep/new; mkdir more; touch more/x; rm pkg/deep/index");
    assert_fails(agent.read("pkg/new").await, "No such file");
    assert_eq!(agent.shell("cat a; find . -path ./.git -prune -o -print | sort").await.unwrap(), before);
}

#[tokio::test]
async fn what_the_user_installs_later_shows_and_a_source_in_an_empty_folder_does_not() {
    let repository = Repository::new("", &format!("{DEPENDENCIES}; mkdir empty"));
    let worktree = repository.create("").await;
    let agent = repository.agent(&worktree);
    agent.shell("cat node_modules/dep/index; ls empty").await.unwrap();
    repository
        .world
        .sh("rm -r node_modules; mkdir -p node_modules/dep; echo new > node_modules/dep/index; touch empty/x");
    assert_eq!(agent.read("node_modules/dep/index").await.unwrap(), "new\n");
    repository.world.sh("cd node_modules/dep; echo newer > next; mv next index");
    assert_eq!(agent.shell("cat node_modules/dep/index; ls empty").await.unwrap(), "newer\n");
}

#[tokio::test]
async fn a_folder_with_borrowed_files_can_be_renamed() {
    let repository = Repository::new("", DEPENDENCIES);
    let worktree = repository.create("").await;
    let rename = r#"python3 -c 'import os; os.rename("pkg", "lib")'; cat lib/deep/*; test ! -e pkg"#;
    assert_eq!(repository.agent(&worktree).shell(rename).await.unwrap(), "pkg\nmade\n");
}

#[tokio::test]
async fn a_build_that_the_user_makes_in_place_or_during_a_command_is_never_run() {
    let project = "echo out/ >> .gitignore; mkdir out; echo 'echo start' | tee main > out/main; touch -d 2020-01-01 main out/main out .";
    let build_and_run = "if [ main -nt out/main ]; then cat main > out/main; fi; sh out/main";
    let users_build = "sleep 0.05; echo 'echo user' | tee main > out/main";
    let repository = Repository::new("", project);
    let (between, during) =
        (repository.create("echo 'echo own' > main").await, repository.create("echo 'echo own' > main").await);

    let agent = repository.agent(&during);
    let waiting = format!("touch started; until grep -q go go.log; do sleep 0.02; done; {build_and_run}");
    repository.sh(&during, "touch go.log");
    let user = async {
        until(|| during.path.join("started").exists()).await;
        repository.world.sh(users_build);
        repository.sh(&during, "echo go > go.log");
    };
    assert_fails(tokio::join!(agent.shell(&waiting), user).0, "build and run it again");
    for agent in [agent, repository.agent(&between)] {
        assert_eq!(agent.shell(build_and_run).await.unwrap(), "own\n");
    }
}

#[tokio::test]
async fn a_child_sees_what_its_parent_has_built_and_removed() {
    let repository = Repository::new("", DEPENDENCIES);
    let parent = repository.create("").await;
    repository
        .agent(&parent)
        .shell("echo new > node_modules/new; rm -r node_modules/dep; touch own.log")
        .await
        .unwrap();
    let child = repository.child_of(&parent).await;
    let seen =
        repository.agent(&child).shell("ls node_modules own.log pkg/deep/made.log | xargs; git log --format=%s").await;
    assert_eq!(seen.unwrap(), "own.log pkg/deep/made.log node_modules: linked new\nStart\n");
}

#[tokio::test]
async fn a_build_that_the_user_makes_meanwhile_does_not_pass_for_the_agents() {
    let project = r#"printf '[package]\nname = "small"' > Cargo.toml; mkdir src; echo /target >> .gitignore
        echo 'fn main() { print!("start") }' > src/main.rs; touch -d 2020-01-01 src/main.rs; cargo build -q"#;
    let repository = Repository::new("", project);
    let (idle, busy) = (repository.create("").await, repository.create("sed -i s/start/own/ src/main.rs").await);
    assert!(!repository.agent(&idle).shell("cargo run").await.unwrap().contains("Compiling"));

    repository.world.sh("sed -i s/start/user/ src/main.rs; cargo build -q");
    for (worktree, expected) in [(&idle, "start"), (&busy, "own")] {
        assert_eq!(repository.agent(worktree).shell("cargo run -q").await.unwrap(), expected);
    }
    assert_eq!(repository.changed(&idle).await, [""; 0]);
}

#[tokio::test]
async fn git_tells_the_agent_what_it_tells_the_user() {
    let submodule =
        "git clone -q . ../outside/lib; git -c protocol.file.allow=always submodule -q add $PWD/../outside/lib
        git commit -qm Add; echo more >> lib/b";
    let sparse =
        "mkdir in out; touch in/x out/x; git add .; git commit -qm More; git sparse-checkout set --sparse-index in";
    let ask = "git status -sb; git --no-pager diff HEAD; git --no-pager log --format=%s%d; test ! -e lib || git submodule status";
    for script in ["", submodule, sparse, "git update-index --split-index", "git checkout -q --detach; git tag v1"] {
        let repository =
            Repository::new("", &format!("{script}\necho staged > a; git add a; echo dirty >> a; touch new"));
        let objects = || repository.world.sh("find .git -type f ! -name 'sharedindex*' -printf '%p %T@\n' | sort");
        let (before, worktree) = (objects(), repository.create("").await);
        assert_eq!((repository.changed(&worktree).await, objects()), (Vec::new(), before), "{script}");
        let expected = repository.world.sh(ask);
        assert_eq!(repository.agent(&worktree).shell(ask).await.unwrap(), expected, "{script}");
        assert_eq!(repository.sh(&worktree, ask), expected, "{script}");
    }
}

#[tokio::test]
async fn a_workspace_that_is_a_linked_worktree_in_the_hidden_home_has_its_history() {
    let mut world = World::new("");
    world.sh("cd ../user; git init -q main; cd main; echo a > a; git add a; git commit -qm Start; git worktree add -q ../linked");
    world.paths.workspace = world.path("../user/linked").canonicalize().unwrap();
    let repository = Repository::of(world);
    let worktree = repository.create("").await;
    for agent in [repository.world.agent(), repository.agent(&worktree)] {
        assert_eq!(agent.shell("git status -sb; git log --format=%s").await.unwrap(), "## linked\nStart\n");
        assert_fails(agent.shell("cat ../main/a").await, "No such file");
    }
}

#[tokio::test]
#[ignore = "needs git-lfs; `cargo xtask ci` runs it"]
async fn git_lfs_works_in_the_sandbox() {
    let track = "git lfs install --local; git lfs track '*.bin'; seq 99 > big.bin; git add .; git commit -qm Big";
    let repository = Repository::new("", track);
    let worktree = repository.create("").await;
    for agent in [repository.agent(&worktree), repository.world.agent()] {
        assert_eq!(agent.shell("touch big.bin; git status -s; tail -1 big.bin").await.unwrap(), "99\n");
    }
    assert_eq!(repository.agent(&worktree).shell("seq 5 > big.bin; git status -s").await.unwrap(), " M big.bin\n");
}

#[tokio::test]
async fn secrets_stay_hidden_in_a_worktree_unless_it_is_told_to_copy_them() {
    let secrets = "echo '.env*' >> .gitignore; echo SECRET | tee .env .env.test id_rsa
        git remote add origin https://me:SECRET@example.invalid/a";
    let repository = Repository::new("[worktree]\ncopy = ['.env.test']\nsetup = 'echo made > .env.local'", secrets);
    let worktree = repository.create("").await;
    let agent = repository.agent(&worktree);
    let output = agent.shell("touch .env; cat .env id_rsa; git remote -v; cat .git/config").await.unwrap();
    assert!(!output.contains("SECRET") && output.contains("example.invalid"), "{output}");
    assert_fails(agent.read(".env").await, "read(.env)");
    assert_eq!(agent.shell("cat .env.test .env.local").await.unwrap(), "SECRET\nmade\n");
}

#[tokio::test]
async fn where_no_overlay_can_be_mounted_the_ignored_files_are_copied() {
    // An overlay's upper folder cannot lie inside its lower one.
    let mut world = Repository::new("", DEPENDENCIES).world;
    world.paths.home = world.path("state.log");
    let repository = Repository::of(world);
    let worktree = repository.create("").await;
    assert_eq!(repository.sh(&worktree, "cat node_modules/dep/index"), "dep\n");
    let script = "echo own | tee pkg/deep/index > node_modules/dep/index; cat node_modules/linked/deep/index";
    assert_eq!(repository.agent(&worktree).shell(script).await.unwrap(), "own\n");
    assert_eq!(repository.apply(&worktree).await, applied(&["pkg/deep/index"], &[]));
    assert_eq!(repository.world.text("node_modules/dep/index"), "dep\n");
}

#[tokio::test]
async fn without_a_view_a_command_is_refused_if_it_could_run_the_users_code() {
    if env::var_os("WITHOUT_NAMESPACES").is_none() {
        return without_namespaces("views::without_a_view");
    }
    let repository = Repository::new("sandbox.enabled = false", "echo dep > dep.log");
    let worktree = repository.create("").await;
    assert_eq!(repository.agent(&worktree).shell("cat dep.log; echo own > a").await.unwrap(), "dep\n");
    assert_eq!(repository.apply(&worktree).await, applied(&["a"], &[]));

    for (sign, script) in
        [("pyvenv.cfg", "mkdir env.log; touch env.log/pyvenv.cfg"), ("pyproject.toml", "touch pyproject.toml")]
    {
        repository.world.sh(script);
        let worktree = repository.create("").await;
        assert_fails(repository.agent(&worktree).shell("true").await, sign);
        assert_eq!(repository.agent(&worktree).read("dep.log").await.unwrap(), "dep\n");
        repository.worktrees.end(&worktree, Ending::Discard).await.unwrap();
    }
}

#[cfg(feature = "connectors")]
#[tokio::test]
async fn an_agent_in_a_worktree_gets_a_stdio_server_of_its_own() {
    use depute_llm::{ToolCall, ToolExecutor};

    const SERVER: &str = r#"
import json, sys
for line in sys.stdin:
    message = json.loads(line)
    result = {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": {"name": "s", "version": "1"}}
    if message["method"] == "tools/list":
        result = {"tools": [{"name": "append", "inputSchema": {"type": "object"}}]}
    elif message["method"] == "tools/call":
        path = message["params"]["arguments"]["path"]
        with open(path, "a") as file:
            file.write("more\n")
        result = {"content": [{"type": "text", "text": open(path).read()}]}
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
"#;
    let repository =
        Repository::new(&format!("[connectors.files]\ncommand = 'python3'\nargs = ['-c', '''{SERVER}''']"), "");
    let (world, worktree) = (&repository.world, repository.create("echo own > b").await);
    let connectors = depute_tools::Connectors::new(&world.settings, &world.paths, Vec::new());
    connectors.specs("files").await.unwrap();
    let append = ToolCall::new("mcp__files__append", json!({"path": world.path("b")}));
    assert_eq!(connectors.execute(&append, &repository.agent(&worktree).context).await.content, "own\nmore\n");
    assert_eq!(connectors.execute(&append, &world.agent().context).await.content, "b\nmore\n");
}
