//! An agent applies a child's work only where it could have written each file.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use depute::{ApprovalRequest, Approver, Decision, Settings, async_trait};
use depute_testkit::{calls, delegate, say, subagent, turns, when};

use crate::workshop::{APART, Workshop, command, spawn};

#[derive(Default)]
struct Agrees(AtomicUsize);

#[async_trait]
impl Approver for Agrees {
    async fn approve(&self, _: ApprovalRequest) -> Decision {
        self.0.fetch_add(1, SeqCst);
        Decision::Once
    }
}

/// Has a parent with this header apply `a.md` and `b.rs`. Gives what it was told, and how often the user was asked.
async fn apply(permissions: &str, header: &str) -> (String, usize) {
    let mut shop = Workshop::new();
    let approver = Arc::new(Agrees::default());
    shop.approver = Some(approver.clone());
    shop.world.settings.permissions = format!("[permissions]\n{permissions}").parse::<Settings>().unwrap().permissions;
    shop.world.paths.user_home = shop.world.paths.workspace.parent().map(Into::into);
    shop.world.agent("worker", APART, turns([calls([command("a.md"), command("b.rs")]), say("ok")]));
    let apply = when(|asked| calls([subagent("apply", &asked.delegations(0)[0], None)]));
    let script = turns([calls([delegate("worker", "go")]), apply, say("ok")]);
    shop.world.agent("parent", &format!("{header}\ncan_delegate_to: [worker]"), script);

    spawn(&shop.manager(), "parent").await;

    let told = shop.world.models.last("parent").results(1)[0].to_owned();
    assert_eq!(shop.world.content("a.md").is_some(), told.contains("Applied to"), "all or nothing: {told}");
    (told, approver.0.load(SeqCst))
}

#[tokio::test]
async fn the_strictest_verdict_on_any_changed_file_decides() {
    let (applied, refused) = ("Applied to: a.md, b.rs", "needs the right to write `b.rs`");
    let writer = "tools: [write, command]";
    for (permissions, header, expected, asks) in [
        ("allow = ['write']\ndeny = ['write(*.toml)']", writer, applied, 0),
        ("allow = ['write(*.md)', 'write(/b.rs)', 'shell']\nask = []", "tools: [write, shell, command]", applied, 0),
        ("allow = ['write(*.md)']\nask = ['write(*.rs)']", writer, applied, 1),
        ("allow = ['write(*.md)']\nask = []", writer, refused, 0),
        ("ask = ['write']\ndeny = ['write(*.rs)']", writer, refused, 0),
        ("allow = ['write']\ndeny = ['write(~/work/b.rs)']", writer, refused, 0),
        ("allow = ['write']", "tools: ['write(*.md)', command]", refused, 0),
        ("allow = ['write']", "tools: ['write(*.md)']\ncan_grant: ['write(*.rs)', command]", applied, 0),
    ] {
        let (told, asked) = apply(permissions, header).await;
        assert!(told.contains(expected) && asked == asks, "{permissions}; {header}: {told}, asked {asked} times");
    }
}
