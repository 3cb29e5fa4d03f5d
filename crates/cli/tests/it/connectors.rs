//! Connectors: versions of MCP, variables, `.mcp.json` and logins.

use std::{
    fs,
    io::{BufRead, BufReader},
    net::TcpListener,
    os::unix::fs::PermissionsExt,
    process::{Child, Command, Stdio},
};

use crate::project::Project;

const SERVER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/server.py");
/// What the project's variable `BINARY` holds, which stands for a key here.
const KEY: &str = env!("CARGO_BIN_EXE_depute");
const LOOK: &str = "{ tool = 'mcp__s__look', arguments = {} }";
const FAIL: &str = "{ tool = 'mcp__s__fail', arguments = {} }";

struct Http {
    process: Child,
    url: String,
}

impl Http {
    fn start() -> Self {
        Self::with(&["http"])
    }

    fn with(arguments: &[&str]) -> Self {
        let mut process = Command::new("python3").arg(SERVER).args(arguments).stdout(Stdio::piped()).spawn().unwrap();
        let url = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { process, url }
    }
}

impl Drop for Http {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn project(calls: &str, settings: &str) -> Project {
    Project::new(&format!("[[lead]]\ncalls = [{calls}]\n[[lead]]\ntext = 'Done.'\n"), settings)
}

/// The warnings of a run, and its log.
fn run(project: &Project) -> String {
    let ran = project.run(&["run", "--allow", "shell", "--allow", "write", "Go."], "");
    assert_eq!(ran.code, Some(0), "{}", ran.err);
    ran.err + &project.run(&["log", "--full"], "").out
}

/// Plays the browser for a `depute login`, and returns the address that it was sent to.
fn log_in(mut login: Child) -> String {
    const BROWSER: &str = "import ssl, sys, urllib.request as r\n\
        r.build_opener(r.ProxyHandler({}), r.HTTPSHandler(context=ssl._create_unverified_context())).open(sys.argv[1])";
    let mut lines = BufReader::new(login.stderr.take().unwrap()).lines().map(Result::unwrap);
    let page = lines.find(|line| line.starts_with("http")).unwrap();
    assert!(Command::new("python3").args(["-c", BROWSER, &page]).status().unwrap().success());
    assert!(login.wait().unwrap().success(), "{:?}", lines.next());
    page
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "`{part}` is not in: {text}");
}

#[test]
fn a_server_of_only_the_newest_version_gets_its_variable_and_commands_do_not() {
    let settings = format!(
        "sandbox.env = ['BINARY']\n\
         connectors.s = {{ command = 'python3', args = ['{SERVER}', 'new'], env.KEY = '${{BINARY}}' }}"
    );
    let calls = format!("{LOOK}, {{ tool = 'shell', arguments = {{ command = 'echo saw-$BINARY-end' }} }}");
    let told = run(&project(&calls, &settings));
    for part in [&format!("look with {KEY}"), r#"{"rows":["ROW"]}"#, "saw--end"] {
        assert_has(&told, part);
    }
}

#[test]
fn headers_are_sent_and_errors_show_neither_them_nor_types() {
    let server = Http::start();
    let table = |path| format!("{{ url = '{}/{path}', headers.X-Key = '${{BINARY}}' }}", server.url);
    assert_has(&run(&project(LOOK, &format!("connectors.s = {}", table("mcp")))), &format!("look with {KEY}"));

    let told = run(&project(LOOK, &format!("connectors.s = {}\nconnectors.t.url = '${{UNSET}}'", table("other"))));
    assert_has(&told, "HTTP 404");
    assert_has(&told, "warning: the connector `t` gives no tools: the variable `UNSET` is not set\n");
    assert!(!told.contains(KEY) && !told.contains("::"), "{told}");
}

#[test]
fn the_servers_of_mcp_json_load_only_while_trusted_and_agents_cannot_change_them() {
    let write = |path| format!("{{ tool = 'write_file', arguments = {{ path = '{path}', content = '' }} }}");
    let project = project(&format!("{LOOK}, {}, {}", write(".mcp.json"), write("s.py")), "");
    fs::write(project.path(".mcp.json"), "{ broken").unwrap();
    run(&project);
    fs::copy(SERVER, project.path("s.py")).unwrap();
    let file = "\u{feff}{\"mcpServers\": {\"old\": {\"type\": \"sse\", \"url\": \"u\"},\r\n\
        \"s\": {\"command\": \"python3\", \"args\": [\"${SCRIPT:-s.py}\", \"old\"], \"env\": {\"KEY\": \"hush\"}}}}";
    fs::write(project.path(".mcp.json"), file).unwrap();
    let checked = project.run(&["agent", "check"], "");
    assert_has(&(checked.out + &checked.err), "depute trust");
    assert_has(&run(&project), ".mcp.json are left out: read it, then run `depute trust`");

    let told = project.run(&["trust"], "").err;
    assert!(told.contains("s runs") && told.contains("`old` is left out") && !told.contains("hush"), "{told}");
    assert_has(&run(&project), "look with hush");
    let told = run(&project);
    assert!(told.contains("look with hush") && !told.contains("depute trust"), "{told}");

    fs::write(project.path(".mcp.json"), file.replace("hush", "other")).unwrap();
    assert!(!run(&project).contains("look with"));
}

#[test]
fn a_login_is_stored_privately_renewed_and_removed() {
    let server = Http::start();
    let calls = format!("{FAIL}, {{ tool = 'shell', arguments = {{ command = 'cat ../home/logins/*' }} }}");
    let project = project(&calls, &format!("connectors.s.url = '{}/mcp'", server.url));
    assert_has(&run(&project), "depute login s");

    log_in(project.start(&["login", "s"]));
    let told = run(&project);
    assert!(told.contains("fail with Bearer hidden") && !told.contains("renewed"), "{told}");
    for file in fs::read_dir(project.path("../home/logins")).unwrap() {
        assert_eq!(file.unwrap().metadata().unwrap().permissions().mode() & 0o077, 0);
    }
    assert_has(&project.run(&["logout", "s"], "").err, "are logged out");
    assert_has(&run(&project), "depute login s");
}

#[test]
fn a_tools_own_error_shows_no_key() {
    let settings = format!("connectors.s = {{ command = 'python3', args = ['{SERVER}', 'old'], env.KEY = 'hush' }}");
    let told = run(&project(FAIL, &settings));
    assert!(told.contains("fail with hidden") && !told.contains("hush"), "{told}");
}

#[test]
fn an_entry_starts_in_its_cwd_and_not_at_all_if_disabled() {
    let project = project(LOOK, "");
    fs::create_dir(project.path("server")).unwrap();
    fs::copy(SERVER, project.path("server/s.py")).unwrap();
    let file = r#"{"mcpServers": {"s": {"command": "python3", "args": ["s.py", "old"], "cwd": "server"},
        "off": {"command": "touch", "args": ["started"], "disabled": true}}}"#;
    fs::write(project.path(".mcp.json"), file).unwrap();
    assert_has(&project.run(&["trust"], "").err, "`off` is left out");
    assert_has(&run(&project), "look with");
    assert!(!project.path("started").exists());
}

#[test]
fn a_listing_shows_no_password_and_only_a_yes_takes_back_a_no() {
    let project = project(LOOK, "");
    let server = Http::start();
    let url = server.url.replace("://", "://me:hush@");
    fs::write(project.path(".mcp.json"), format!(r#"{{"mcpServers": {{"s": {{"url": "{url}/mcp"}}}}}}"#)).unwrap();
    let answer = |command, answer| {
        let terminal = project.terminal(command);
        terminal.sees(&format!("connects to \"{}/mcp\"", server.url));
        terminal.sees("[y/N]");
        terminal.press(&[answer]);
        terminal.sees("exit=0");
    };
    answer("depute run Go.", "n\r");
    assert!(!run(&project).contains("depute trust"));
    assert_has(&project.run(&["trust"], "").err, "stay declined");
    answer("depute trust", "y\r");
    assert_has(&project.run(&["trust"], "").err, "are trusted");
}

#[test]
fn a_command_that_starts_no_server_asks_about_none() {
    let project = project(LOOK, "");
    run(&project);
    fs::write(project.path(".mcp.json"), r#"{"mcpServers": {"s": {"command": "true"}}}"#).unwrap();
    let terminal =
        project.terminal("depute log && depute runs && depute usage && depute approvals && depute agent list");
    assert!(!terminal.sees("exit=0").contains("[y/N]"));
}

#[test]
fn a_connector_that_is_depute_on_the_same_settings_does_not_start_itself_without_end() {
    // A third start fails, so that this ends whatever Depute does.
    let script = "echo >> starts; [ $(wc -l < starts) -lt 3 ] && exec \"$0\" mcp";
    let table = format!("{{ command = 'sh', args = ['-c', '{script}', '{KEY}'], env.DEPUTE_HOME = '../home' }}");
    let project = project(LOOK, &format!("connectors.s = {table}"));
    run(&project);
    assert_eq!(fs::read_to_string(project.path("starts")).unwrap(), "\n");
}

#[test]
fn one_more_scope_is_asked_for_beside_those_of_the_earlier_login() {
    let server = Http::start();
    let project = project(LOOK, &format!("connectors.s.url = '{}/mcp'", server.url));
    log_in(project.start(&["login", "s", "--scope", "read"]));
    log_in(project.start(&["login", "s", "--scope", "write"]));
    assert_has(&run(&project), "for read write.");
}

#[test]
fn the_oauth_table_names_the_client_its_secret_its_port_and_its_scopes() {
    let server = Http::start();
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    // The project's `LANG` stands for the secret.
    let oauth =
        format!("{{ client_id = 'known', client_secret_env = 'LANG', callback_port = {port}, scopes = ['a', 'b'] }}");
    let project = project(LOOK, &format!("connectors.s = {{ url = '{}/mcp', oauth = {oauth} }}", server.url));
    assert_has(&log_in(project.start(&["login", "s"])), &format!("localhost%3A{port}%2Fcallback"));
    assert_has(&run(&project), "of known:C.UTF-8 for a b.");
}

#[test]
#[cfg(target_os = "linux")]
fn a_login_works_over_tls_and_only_with_a_trusted_certificate() {
    let folder = tempfile::tempdir().unwrap();
    let [certificate, key] = ["certificate", "key"].map(|name| folder.path().join(name).display().to_string());
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE";
    let made = Command::new("openssl").args(request.split(' ')).args(["-out", &certificate, "-keyout", &key]).output();
    assert!(made.unwrap().status.success());
    let server = Http::with(&["https", &certificate, &key]);
    let mut project = project(LOOK, &format!("connectors.s.url = '{}/mcp'", server.url));
    assert_has(&project.run(&["login", "s"], "").err, "certificate");

    project.export("SSL_CERT_FILE", &certificate);
    assert!(log_in(project.start(&["login", "s"])).starts_with("https://"));
    assert_has(&run(&project), "look with Bearer renewed");
}
