//! Settings under which the server does not start.

use crate::site::{Site, TENANTS, soon, token};

async fn refusal(command: &mut tokio::process::Command) -> String {
    let output = soon(command.output()).await.unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(2), "{said}");
    said
}

#[tokio::test]
async fn a_wrong_or_unsafe_setting_is_named() {
    let site = Site::new("").await;
    site.write("repo/.git", "gitdir: elsewhere");
    for file in ["repo/a/file", "repo/b/file", "acme/inner/file"] {
        site.write(file, "");
    }
    site.write("jobs.toml", "[[job]]\nid = 'j'\ncron = '0 0 * * *'\nagent = 'nobody'\ntask = 't'");
    let new = |fields: &str| format!("tenants.new = {{ token_env = 'OPERATOR', {fields} }}");
    for (settings, cause) in [
        ("server.max_run = 1".into(), "did you mean `max_runs`?"),
        ("agents.max_concurent = 1".into(), "depute-server.toml:9:"),
        ("server.max_runs = 0".into(), "max_runs"),
        ("server.max_request_bytes = 99999999".into(), "at most 10485760"),
        ("server.public_url = 'example.com'".into(), "public_url"),
        ("server.metrics_token_env = 'ACME'".into(), "also the one for metrics"),
        ("journal.enabled = false".into(), "journal.enabled"),
        ("sandbox.enabled = false".into(), "could read every token"),
        ("sandbox.env = ['BOLT']".into(), "secret in BOLT"),
        ("sandbox.env = ['PGPASSWORD']".into(), "secret in PGPASSWORD"),
        ("tenants.'a/b'.token_env = 'OPERATOR'".into(), "cannot name a tenant"),
        ("tenants.new.token_env = 'UNSET'".into(), "`tenants.new.token_env` names is not set"),
        ("tenants.new.token_env = 'ACME'".into(), "the same token"),
        (new("workspace = 'missing'"), "tenants.new.workspace"),
        (new("workspace = '.'"), "holds this file"),
        (new("workspace = 'acme/inner'"), "`acme` holds that of `new`"),
        (new("workspace = 'repo/a'") + "\ntenants.z = { token_env = 'Z', workspace = 'repo/b' }", "in the repository"),
        (new("allowance = { per = 'day' }"), "set `tokens`"),
        (new("allowance = { usd = 5, per = 'day' }"), "needs a price"),
        (new("schedule = 'jobs.toml'"), "nobody"),
    ] {
        site.configure(&format!("{TENANTS}{settings}"));
        let said = refusal(&mut site.command()).await;
        assert!(said.contains(cause) && !said.contains(&token("")), "{settings}: {said}");
    }
    site.configure("");
    assert!(refusal(&mut site.command()).await.contains("[tenants.NAME]"));
    site.write("depute-server.toml", TENANTS);
    assert!(refusal(&mut site.command()).await.contains("model"));
}

#[tokio::test]
async fn a_second_server_on_the_same_home_is_refused() {
    let site = Site::new("").await;
    let _first = site.start().await;

    assert!(refusal(&mut site.command()).await.contains("another depute-server"));
}
