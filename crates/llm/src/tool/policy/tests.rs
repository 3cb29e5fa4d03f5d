//! What policies say of commands and of files.

use depute_config::{
    Access::{Allow, Ask, Deny},
    patterns::Word,
};

use super::{SimpleCommand::*, *};

fn policy(rules: &[(&str, Access)]) -> ToolPolicy {
    let rules = rules.iter().map(|(rule, access)| (rule.parse().unwrap(), *access)).collect();
    ToolPolicy::of(&ToolSpec::new("shell", "", &serde_json::json!({})), &rules)
}

fn words(text: &str) -> Vec<Word> {
    text.split(' ').map(|word| if word == "$" { Word::Dynamic } else { Word::Literal(word.into()) }).collect()
}

#[test]
fn every_part_of_a_line_must_be_allowed_and_plain() {
    let policy = policy(&[("shell(ls *)", Allow)]);
    assert_eq!(policy.verdict(|| vec![Plain(words("ls a")), Plain(words("ls")), Implied(words("x"))]), Allow);
    assert_eq!(policy.verdict(|| vec![Plain(words("ls")), Plain(words("rm a"))]), Deny);
    assert_eq!(policy.verdict(|| vec![Loaded(words("ls a"))]), Deny);
    assert_eq!(policy.verdict(Vec::new), Deny);
}

#[test]
fn a_denial_catches_whatever_might_match_it() {
    let policy = policy(&[("shell(rm *)", Deny), ("shell", Allow)]);
    for command in [Loaded(words("rm a")), Implied(words("rm a")), Plain(words("$ a")), SimpleCommand::unknown()] {
        assert_eq!(policy.verdict(|| vec![command]), Deny);
    }
    assert_eq!(policy.verdict(|| vec![Loaded(words("ls $"))]), Allow);
}

#[test]
fn asks_can_be_answered_beforehand() {
    let policy = policy(&[("shell(ls *)", Allow), ("shell", Ask)]);
    let of_rm = |policy: &ToolPolicy| policy.verdict(|| vec![Plain(words("rm"))]);
    let (approved, refused) = (policy.answering_asks(Allow), policy.answering_asks(Deny));
    assert_eq!([&policy, &approved, &refused].map(of_rm), [Ask, Allow, Deny]);
    assert_eq!(refused.best(), Allow);
}

#[test]
fn layers_leave_the_narrower_pattern() {
    let both = policy(&[("shell(git *)", Allow), ("shell(ls)", Allow)]).and(&policy(&[("shell(git log *)", Allow)]));
    assert_eq!(both.limited_to().unwrap(), [&"git log *".parse().unwrap()]);
    assert_eq!(both.and(&both), both);
}

fn tool(name: &str) -> ToolSpec {
    let spec = ToolSpec::new(name, "", &serde_json::json!({}));
    match name {
        "read_file" => spec.in_group("read"),
        "write_file" => spec.in_group("write"),
        _ => spec,
    }
}

fn rules(rules: &[(&str, Access)]) -> ToolRules {
    rules.iter().map(|(rule, access)| (rule.parse().unwrap(), *access)).collect()
}

fn file(path: &str) -> FilePath<'_> {
    FilePath { path: path.as_ref(), is_folder: false, workspace: "/w".as_ref(), user_home: None }
}

#[test]
fn the_first_path_rule_decides_and_a_denied_read_denies_writing() {
    let rules = rules(&[("read(.env)", Deny), ("write(docs/**)", Allow), ("write", Ask)]);
    let policy = ToolPolicy::of(&tool("write_file"), &rules);
    let verdicts = ["/w/docs/a", "/w/a", "/w/docs/.env"].map(|path| policy.on_file(FileUse::Write, file(path)));
    assert_eq!(verdicts, [Allow, Ask, Deny]);
    assert_eq!((policy.best(), policy.verdict(Vec::new)), (Allow, Ask));
}

#[test]
fn commands_are_bound_by_denied_paths_and_by_nothing_else() {
    let rules = rules(&[("write", Deny), ("write(a)", Deny), ("read(b)", Ask), ("write(c)", Allow), ("shell", Allow)]);
    let policy = ToolPolicy::of(&tool("shell"), &rules);
    let denials = ["/w/a", "/w/b", "/w/c", "/w/d"].map(|path| policy.denial(FileUse::Write, file(path)));
    assert_eq!(denials, [Some("write(a)".parse().unwrap()), None, None, None]);
    assert_eq!((policy.verdict(Vec::new), policy.limited_to()), (Allow, None));
}

#[test]
fn only_every_ceiling_together_opens_a_file() {
    let shell = tool("shell");
    let naming = rules(&[("*", Allow), ("read(.env)", Ask), ("read(**)", Allow)]);
    let (open, closed) = (ToolPolicy::of(&shell, &naming), ToolPolicy::of(&shell, &ToolRules::everything()));
    let opens = |policy: ToolPolicy| policy.opens(FileUse::Read, file("/w/.env"));
    assert_eq!(opens(open.narrowed(&shell, &rules(&[("shell", Allow)]))), Ask);
    assert_eq!(opens(open.answering_asks(Allow)), Allow);
    assert_eq!(opens(open.answering_asks(Allow).and(&open)), Ask);
    assert_eq!([closed.narrowed(&shell, &naming), closed.and(&open), open.and(&closed)].map(opens), [Deny; 3]);
    assert_eq!(open.opens(FileUse::Read, file("/w/key.pem")), Deny);
    assert_eq!(open.opens(FileUse::Write, file("/w/.env")), Deny);
}

#[test]
fn a_model_is_told_the_paths_that_are_allowed_and_denied() {
    let write = tool("write_file");
    let policy = ToolPolicy::of(&write, &rules(&[("read(.env)", Deny), ("write(docs/**)", Allow)]));
    let policy = policy.narrowed(&write, &rules(&[("write(*.md)", Allow)]));
    let expected = "Allowed: `write(docs/**)`. Within that, only: `write(*.md)`. Denied paths: `read(.env)`.";
    assert_eq!(policy.to_string(), expected);
}

#[test]
fn a_policy_without_paths_is_stored_as_in_format_1() {
    let stored = r#"[{"patterns":[["sleep *","allow"]],"otherwise":"deny"}]"#;
    assert_eq!(serde_json::to_string(&policy(&[("shell(sleep *)", Allow)])).unwrap(), stored);
    assert_eq!(serde_json::from_str::<ToolPolicy>(stored).unwrap(), policy(&[("shell(sleep *)", Allow)]));

    let with_paths = policy(&[("write(a)", Deny), ("read(.env)", Allow), ("shell", Ask)]);
    assert_eq!(serde_json::from_str::<ToolPolicy>(&serde_json::to_string(&with_paths).unwrap()).unwrap(), with_paths);
}

/// The policy of a sandboxed shell, under a ceiling and then each definition.
fn sandboxed(ceiling: &[(&str, Access)], definitions: &[&[(&str, Access)]]) -> ToolPolicy {
    let shell = tool("shell").confining_readers();
    definitions.iter().fold(ToolPolicy::of(&shell, &rules(ceiling)), |it, list| it.narrowed(&shell, &rules(list)))
}

/// The verdicts on `tail`, `cat a` and `git log`.
fn on_readers(policy: &ToolPolicy) -> [Access; 3] {
    let readers = [("tail", Reach::Input), ("cat a", Reach::Files), ("git log", Reach::History)];
    readers.map(|(text, reach)| policy.verdict(|| vec![Reader(words(text), reach)]))
}

const ASKING: [(&str, Access); 2] = [("shell", Ask), ("read", Allow)];

#[test]
fn readers_need_no_rule_where_the_tool_confines_them_and_the_agent_has_it() {
    assert_eq!(on_readers(&sandboxed(&ASKING, &[&[("shell", Allow)]])), [Allow; 3]);
    assert_eq!(on_readers(&sandboxed(&[("shell(make)", Allow), ("read", Allow)], &[])), [Allow; 3]);
    assert_eq!(on_readers(&policy(&ASKING)), [Ask; 3]);
    assert_eq!(on_readers(&sandboxed(&ASKING, &[&[("read", Allow)]])), [Deny; 3]);
    assert_eq!(on_readers(&sandboxed(&ASKING, &[]).answering_asks(Deny)), [Deny; 3]);
}

#[test]
fn a_pattern_that_names_a_reader_still_decides() {
    let policy = sandboxed(&[("shell(cat *)", Deny), ("shell(tail *)", Ask), ("shell", Ask), ("read", Allow)], &[]);
    assert_eq!(on_readers(&policy), [Ask, Deny, Allow]);
    let line = ["tail", "head"].map(|filter| Reader(words(filter), Reach::Input));
    assert_eq!(policy.needing_a_grant(line.to_vec()), line[..1]);
}

#[test]
fn a_reader_shows_nothing_that_any_layer_keeps_from_the_file_tools() {
    let under = |definition| on_readers(&sandboxed(&ASKING, &[definition]));
    assert_eq!(under(&[("shell(make)", Allow)]), [Allow, Deny, Deny]);
    assert_eq!(under(&[("read_file", Deny), ("*", Allow)]), [Allow, Ask, Ask]);
    assert_eq!(under(&[("read(docs/**)", Allow), ("shell", Allow)]), [Allow, Ask, Ask]);
    assert_eq!(under(&[("read(docs/**)", Ask), ("*", Allow)]), [Allow, Ask, Ask]);
    assert_eq!(under(&[("read(private/**)", Deny), ("*", Allow)]), [Allow, Allow, Ask]);
}

#[test]
fn a_model_is_told_only_of_the_readers_that_it_may_run() {
    let told = |ceiling| sandboxed(ceiling, &[]).to_string();
    assert!(told(&ASKING).starts_with("No approval is needed for a line") && told(&ASKING).contains("git log"));
    assert!(
        told(&[("shell(make)", Allow)])
            .ends_with("Also allowed: a filter such as `| tail` or `| grep x` after an allowed command.")
    );
    assert_eq!(told(&[("*", Allow)]), "");
    assert_eq!(policy(&ASKING).to_string(), "");
}

#[test]
fn hosts_narrow_and_only_a_ceiling_opens_one() {
    let fetch = tool("web_fetch");
    let ceiling = rules(&[("web_fetch(old.a.org)", Deny), ("web_fetch(*.a.org)", Allow), ("web_fetch(b.org)", Ask)]);
    let own = rules(&[("web_fetch(www.a.org)", Allow), ("web_fetch(old.a.org)", Allow), ("web_fetch(b.org)", Allow)]);
    let policy = ToolPolicy::of(&fetch, &ceiling).narrowed(&fetch, &own);
    let hosts = ["www.a.org", "old.a.org", "new.a.org", "b.org"].map(|host| HostPattern::exact(host, 443));
    assert_eq!(hosts.each_ref().map(|host| policy.on_host(host)), [Allow, Deny, Deny, Ask]);
    assert_eq!(hosts.each_ref().map(|host| policy.opens_host(host)), [Deny, Deny, Deny, Ask]);
    assert_eq!(policy.to_string(), "Allowed hosts: `b.org`, `www.a.org`. Denied hosts: `old.a.org`.");
    assert_eq!(serde_json::from_str::<ToolPolicy>(&serde_json::to_string(&policy).unwrap()).unwrap(), policy);
}
