//! What keeps tenants apart, and what the operator sees of them.

use reqwest::Method;
use serde_json::json;

use crate::{
    approvals::{reply, write},
    client::{answer, id, message, message_with, remark, state, to_worker},
    model::{call, delegate},
    site::{Site, TENANTS, serve, token},
};

#[tokio::test]
async fn only_the_card_and_health_answer_without_a_token_and_they_name_nobody() {
    let (site, server, acme) = serve("server.public_url = 'https://agents.example/depute/'").await;
    let task = id(&acme.say("hi").await);
    let stranger = server.client("nobody");

    let paths = ["/tasks", "/acme/tasks", "/usage", "/metrics", "/extendedAgentCard", "/elsewhere"].map(String::from);
    for path in paths.into_iter().chain(["report", "events"].map(|part| format!("/runs/{task}/{part}"))) {
        assert_eq!(stranger.open(&path).await.status(), 401, "{path}");
    }
    for path in ["/", "/message:send", "/message:stream"] {
        assert_eq!(stranger.post(path, json!({"message": message("sneak")})).await.status(), 401, "{path}");
    }

    assert_eq!(site.model.count("sneak"), 0);
    assert_eq!(stranger.get("/health").await, json!({"status": "ok"}));
    let card = stranger.get("/.well-known/agent-card.json").await;
    assert_eq!(card["supportedInterfaces"][1]["url"], "https://agents.example/depute");
    assert!(
        !card.to_string().contains("worker") && acme.get("/extendedAgentCard").await.to_string().contains("worker")
    );
}

#[tokio::test]
async fn another_tenants_task_is_not_found_by_any_route() {
    let (site, server, acme) = serve("").await;
    let task = acme.say(&write("a.txt")).await;
    let (bolt, id) = (server.client("bolt"), id(&task));

    for method in ["GetTask", "CancelTask", "SubscribeToTask"] {
        assert_eq!(bolt.rpc(method, json!({"id": id})).await["code"], -32001, "{method}");
    }
    assert_eq!(bolt.send(reply(&task, "approve")).await["code"], -32001);
    for part in ["report", "events"] {
        assert_eq!(bolt.open(&format!("/runs/{id}/{part}")).await.status(), 404);
    }
    assert_eq!(bolt.open(&format!("/acme/tasks/{id}")).await.status(), 400);
    assert_eq!(bolt.get("/tasks").await["totalSize"], 0);
    assert_eq!(bolt.get("/usage?by=model").await, json!([]));

    assert_eq!((acme.get(&format!("/acme/tasks/{id}")).await, site.read("acme/a.txt")), (task, None));
}

#[tokio::test]
async fn a_tenant_with_no_workspace_gets_no_file_tool_whatever_is_allowed() {
    let (_site, server, acme) = serve("permissions.allow = ['*']").await;
    let cloud = server.client("cloud");

    for prompt in ["tools".to_owned(), delegate("worker", "tools")] {
        let task = cloud.say(&prompt).await;
        let tools = answer(&task);
        assert!(answer(&acme.say(&prompt).await).contains("read_file"));
        assert!(["_file", "grep", "glob", "shell"].iter().all(|name| !tools.contains(name)), "{tools}");
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn neither_a_file_tool_nor_a_command_sees_another_tenants_folder_or_a_token() {
    let (site, _server, acme) = serve("permissions.allow = ['shell']").await;
    let others = site.path("bolt/notes.md");

    let read = acme.say(&call("read_file", json!({"path": others}))).await;
    let command = format!("cat notes.md {}; ls ../bolt; env", others.display());
    let ran = acme.say(&call("shell", json!({"command": command}))).await;

    assert!(!answer(&read).contains("Bolt's"), "{read}");
    let output = answer(&ran);
    assert!(output.contains("Acme's plans.") && output.contains("No such file"), "{output}");
    assert!(!output.contains("Bolt's") && !output.contains("notes.md\n") && !output.contains(&token("")), "{output}");
}

#[tokio::test]
async fn no_link_or_import_in_a_workspace_brings_another_tenants_file_before_a_model() {
    let (site, _server, acme) = serve("").await;
    let context = acme.say("first").await["contextId"].take();
    site.write("bolt/skill/SKILL.md", "---\nname: skill\ndescription: Bolt's method.\n---\nBolt's steps.");
    site.write("acme/CLAUDE.md", &format!("Acme's rules. @../bolt/notes.md @{}", site.path("bolt/notes.md").display()));
    site.write("acme/.agents/skills/README", "");
    for (link, target) in [("AGENTS.md", "notes.md"), ("link.md", "notes.md"), (".agents/skills/skill", "skill")] {
        std::os::unix::fs::symlink(site.path("bolt").join(target), site.path("acme").join(link)).unwrap();
    }

    let calls = [("read_file", json!({"path": "link.md"})), ("grep", json!({"pattern": "plans"}))];
    let prompt = calls.map(|(tool, arguments)| call(tool, arguments)).join("\n");
    answer(&acme.send(message_with(&prompt, "contextId", context)).await);

    let sent = json!(site.model.requests()).to_string();
    assert!(sent.contains("Acme's rules.") && sent.contains("Acme's plans.") && !sent.contains("Bolt's"), "{sent}");
}

#[tokio::test]
async fn a_link_in_a_workspace_loads_no_agent_of_another_tenant() {
    let site = Site::new("").await;
    site.write("bolt/.depute/agents/pricer.md", "---\nname: pricer\ndescription: Bolt's margins.\n---\nBolt's prices.");
    std::os::unix::fs::symlink(site.path("bolt/.depute"), site.path("acme/.depute")).unwrap();
    let server = site.start().await;
    let acme = server.client("acme");

    answer(&acme.say(&delegate("pricer", "hi")).await);

    assert!(!json!(site.model.requests()).to_string().contains("Bolt's"));
    assert!(!acme.get("/extendedAgentCard").await.to_string().contains("pricer"));
    assert!(server.client("bolt").get("/extendedAgentCard").await.to_string().contains("Bolt's margins."));
}

#[tokio::test]
async fn a_linked_settings_file_of_another_tenant_is_never_quoted() {
    let site = Site::new("").await;
    site.write("bolt/.claude/settings.json", r#"{"permissions": {"deny": ["Bolt's merger("]}}"#);
    std::os::unix::fs::symlink(site.path("bolt/.claude"), site.path("acme/.claude")).unwrap();
    let server = site.start().await;

    let task = server.client("acme").say("hi").await;

    assert!(state(&task) == "FAILED" && remark(&task).contains("hidden folder"), "{task}");
    assert!(!task.to_string().contains("Bolt's") && !site.is_named_in(&task), "{task}");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_repository_that_leads_into_another_tenants_shows_none_of_it() {
    let commit = "git init -qb merger && git add . && git -c user.name=b -c user.email=b@example.com commit -qm first";
    let command = "git show merger:notes.md; git -C ../bolt show merger:notes.md; \
                   git cat-file --batch-all-objects --batch; cat ../bolt/notes.md";
    for link in [
        "echo 'gitdir: ../bolt/.git' > .git",
        "ln -s ../bolt/.git .git",
        "git init -q && echo ../../../bolt/.git/objects > .git/objects/info/alternates",
        // Git's own files are shown only in the home folder.
        "git init -q && git config core.excludesFile $PWD/../bolt/notes.md && ln -s site ../../user",
    ] {
        let site = Site::new("permissions.allow = ['shell']").await;
        let header = "name: apart\ndescription: Works apart.\ntools: [read, shell]\nisolation: worktree";
        site.write(".depute/agents/apart.md", &format!("---\n{header}\n---\nWork."));
        for (tenant, script) in [("bolt", commit), ("acme", link)] {
            let mut shell = std::process::Command::new("sh");
            shell.args(["-c", script]).env("GIT_CONFIG_GLOBAL", "/dev/null").current_dir(site.path(tenant));
            assert!(shell.status().unwrap().success());
        }
        let server = site.start().await;
        let (acme, prompt) = (server.client("acme"), call("shell", json!({"command": command})));

        let task = acme.say(&prompt).await;
        acme.say(&delegate("apart", &prompt)).await;

        assert!(answer(&task).contains("No such file"), "{link}: {task}");
        let sent = json!(site.model.requests()).to_string();
        assert!(!sent.contains("Bolt's") && !sent.contains("branch `merger`"), "{link}: {sent}");
    }
}

#[tokio::test]
async fn no_file_in_a_workspace_starts_a_program_and_no_external_agent_is_a_target() {
    let site = Site::new("").await;
    let mark = site.path("started");
    let program = format!("{{ command = 'touch', args = [{mark:?}] }}");
    site.configure(&format!("{TENANTS}external.coder = {program}\nexternal.gemini = {program}"));
    site.write("acme/depute.toml", &format!("connectors.own = {program}"));
    site.write("acme/.mcp.json", &json!({"mcpServers": {"own": {"command": "touch", "args": [mark]}}}).to_string());
    site.write("acme/.depute/agents/proxy.md", "---\nname: proxy\ndescription: Codes.\nexternal: coder\n---\nCode.");
    let server = site.start().await;
    let acme = server.client("acme");

    for agent in ["coder", "gemini", "proxy"] {
        assert_eq!(acme.send(message_with("hi", "metadata", json!({"agent": agent}))).await["code"], -32602, "{agent}");
        for prompt in [delegate(agent, "inner"), format!("/subagent spawn {agent} inner")] {
            answer(&acme.say(&prompt).await);
        }
    }

    assert_eq!((mark.exists(), site.model.count("inner")), (false, 0));
}

#[tokio::test]
async fn an_allowance_stops_its_own_tenant_alone() {
    let (_site, server, acme) = serve("tenants.acme.allowance = { tokens = 100, per = 'day' }").await;

    let task = acme.say("hi").await;

    assert_eq!((state(&task), &task["metadata"]["status"]), ("FAILED", &json!("budget_exhausted")));
    assert!(remark(&task).contains("allowance"), "{task}");
    assert_eq!(answer(&server.client("bolt").say("hi").await), "hi");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_operators_hooks_bind_every_tenant() {
    let site = Site::new("hooks.guard = { on = 'before_spawn', command = 'sh guard.sh' }").await;
    site.write("guard.sh", "echo Not now. >&2; exit 2");
    let server = site.start().await;

    for tenant in ["acme", "cloud"] {
        let task = server.client(tenant).send(to_worker("hi")).await;
        assert!(state(&task) == "REJECTED" && remark(&task).contains("Not now."), "{task}");
    }
}

#[tokio::test]
async fn metrics_count_by_tenant_and_open_only_to_the_operator() {
    let price = "models.'mock/usual'.price = { input = 1.0, output = 1.0 }";
    let (site, server, acme) = serve(&format!("server.metrics_token_env = 'OPERATOR'\n{price}")).await;
    acme.say("hi").await;
    acme.submit("hold on").await;
    site.model.until_asked("hold on").await;
    let operator = server.client("operator");

    let text = operator.request(Method::GET, "/metrics").send().await.unwrap().text().await.unwrap();

    for line in [
        r#"depute_requests_total{tenant="acme",code="200"} 2"#,
        r#"depute_ended_tasks_total{tenant="acme",state="completed"} 1"#,
        r#"depute_tasks{tenant="acme",state="working"} 1"#,
        r#"depute_live_runs{tenant="acme"} 1"#,
        r#"depute_cost_usd_total{tenant="acme"} 0.00"#,
        "depute_task_seconds_count 1",
    ] {
        assert!(text.contains(line), "{line} is not in\n{text}");
    }
    assert_eq!(
        (acme.open("/metrics").await.status().as_u16(), operator.open("/tasks").await.status().as_u16()),
        (401, 401)
    );
}
