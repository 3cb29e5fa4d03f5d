//! What tenants cannot see of each other, and which settings hold between hosts that share a manager.

use std::{num::NonZeroUsize, sync::Arc};

use depute::{
    Error, Host, HostBuilder, Job, JobOptions, Session, SpawnRequest, Split, Status, UsageQuery,
    subagent::{AgentError, Journal, JournalError, MemoryJournal, RunQuery, journal::RunFilter},
};
use depute_testkit::{World, calls, delegate, never, say, slowly, turns};
use futures_util::future::join_all;

use crate::{approvals::process, checks::write, worktrees::repository};

fn fan_out(world: &World) {
    world.lead(turns([calls((0..8).map(|n| delegate("worker", &n.to_string()))), say("done")]));
    world.agent("worker", "", slowly(1, say("ok")));
}

/// A tenant of `operator` with these settings, in the same world.
fn tenant(world: &World, operator: &Host, settings: &str) -> HostBuilder {
    let settings = format!("model = 'fake/lead'\n{settings}").parse().unwrap();
    Host::builder(settings, world.paths.clone()).provider(world.endpoint()).tenant("acme").sharing(operator)
}

#[tokio::test]
async fn a_tenant_learns_nothing_of_anothers_runs_in_the_same_workspace() {
    let world = World::new("");
    world.lead(turns([calls([delegate("worker", "go")]), say("done")]));
    world.agent("worker", "tools: [write]", turns([calls([write("a", "")]), say("ok")]));
    let host = process(&world).park_approvals().build().unwrap();
    let (acme, other) = (host.for_tenant("acme").unwrap(), host.for_tenant("other").unwrap());
    let mut heard = other.manager().subscribe();
    let parked = acme.run("go").await.unwrap();
    let live = acme.prepare(Job::Open("live".into())).await.unwrap();
    let (run, agent, question) = (parked.run, parked.delegations[0].id, parked.questions[0].id.to_string());

    let is_unknown = |error: Error| matches!(error, Error::Agent(AgentError::NotFound(_) | AgentError::NoQuestion(_)));
    for run in [run, live.run().id()] {
        for id in [run.to_string(), format!("{run:.1}")] {
            assert!(
                matches!(other.run(Job::Resume(Some(id.clone()))).await, Err(Error::Agent(AgentError::NotFound(shown))) if shown == id)
            );
            assert!(is_unknown(Session::open(other.clone(), Some(&id)).await.unwrap_err()));
        }
        let options = other.manager().defaults().clone();
        assert!(is_unknown(other.manager().reopen_run(run, options.clone()).await.unwrap_err().into()));
        assert!(is_unknown(other.manager().continue_conversation(run, None, options).await.unwrap_err().into()));
        assert!(is_unknown(other.follow(run, None).await.unwrap_err()));
        assert!(is_unknown(other.delete_run(run).await.unwrap_err()));
        assert!(!other.manager().is_owned(run).await.unwrap());
    }
    assert!(is_unknown(other.manager().status(agent).await.unwrap_err().into()));
    assert!(is_unknown(other.decide(&question, depute::Decision::Once).await.unwrap_err()));
    let mut of_acme = RunFilter::default();
    of_acme.tenant = Some("acme".into());
    for filter in [of_acme, RunQuery::Workspace(&world.paths.workspace).into()] {
        assert_eq!(other.manager().find_runs(filter, 9).await.unwrap(), []);
    }
    assert!(other.questions().await.unwrap().is_empty() && other.unfinished_runs().await.unwrap().is_empty());
    assert!(other.usage(&UsageQuery::default().tenant("acme")).await.unwrap().is_empty());
    assert_eq!(other.delete_tenant("acme").await.unwrap(), 0);
    other.shutdown().await;

    assert_eq!((acme.questions().await.unwrap().len(), host.questions().await.unwrap().len()), (1, 1));
    assert_eq!(live.complete().await.unwrap().status, Status::Completed);
    let own = other.prepare(Job::Open("own".into())).await.unwrap();
    own.run().spawn(SpawnRequest::new("nobody", "go")).unwrap_err();
    assert_eq!(heard.next().await.unwrap().run, own.run().id());
}

#[tokio::test(start_paused = true)]
async fn a_tenants_max_concurrent_holds_for_all_its_runs_within_the_shared_one() {
    for (settings, peak) in [("agents.max_concurrent = 1", 1), ("agents.max_concurrent = 20", 3)] {
        let world = World::new("agents.max_concurrent = 3");
        fan_out(&world);
        let host = tenant(&world, &world.host(), settings).build().unwrap();
        let views = [host.clone(), host.with(JobOptions::new().label("a", "b")).unwrap()];
        join_all((0..8).map(|n| views[n % 2].run(SpawnRequest::new("worker", "go")))).await;
        assert_eq!((world.models.count(), world.models.peak()), (8, peak));
    }
}

#[tokio::test(start_paused = true)]
async fn a_providers_limit_holds_for_all_the_hosts_that_share() {
    let world = World::new("");
    fan_out(&world);
    let operator = world.builder().provider(world.endpoint().with_max_concurrent(NonZeroUsize::MIN)).build().unwrap();
    let host = tenant(&world, &operator, "").build().unwrap();
    let reports = join_all([&operator, &host].map(|host| host.run("go"))).await;
    assert!(reports.iter().all(|report| report.as_ref().unwrap().is_flawless()));
    assert_eq!(world.models.peak(), 1);
}

#[tokio::test]
async fn a_tenant_with_its_journal_off_or_its_own_store_writes_nothing_to_the_shared_one() {
    let (world, own) = (World::new(""), Arc::new(MemoryJournal::default()));
    let operator = world.lead(say("done")).host();
    tenant(&world, &operator, "journal.enabled = false").build().unwrap().run("go").await.unwrap();
    let apart = tenant(&world, &operator, "").storage(own.clone()).build().unwrap().run("go").await.unwrap().run;
    let shared = tenant(&world, &operator, "").build().unwrap().run("go").await.unwrap().run;

    assert_eq!(world.journal.search(&RunFilter::default(), 9).await.unwrap(), [shared]);
    assert_eq!(own.search(&RunFilter::default(), 9).await.unwrap(), [apart]);
}

#[test]
fn a_setting_that_sharing_could_not_keep_is_refused() {
    let world = World::new("allowance = { tokens = 1, per = 'day' }");
    for settings in ["journal.keep = '1d'", "journal.enabled = false"] {
        assert!(matches!(tenant(&world, &world.host(), settings).build(), Err(Error::CannotShare(_))), "{settings}");
    }
    let acme = world.host().for_tenant("acme").unwrap();
    assert!(matches!(acme.for_tenant("other"), Err(Error::AlreadyForTenant(_))));
    assert!(matches!(tenant(&world, &acme, "").build(), Err(Error::AlreadyForTenant(_))));
}

#[tokio::test]
async fn a_deleted_run_is_gone_with_its_worktrees_and_its_spending_stays() {
    let world = repository("permissions.allow = ['write']", &[("README", "")]);
    world.agent("worker", "tools: [write]\nisolation: worktree", turns([calls([write("a", "")]), say("ok")]));
    let host = process(&world).build().unwrap();
    let report = host.run(SpawnRequest::new("worker", "PRIVATE-WORDS")).await.unwrap();
    let worktree = report.delegations[0].worktree.clone().unwrap();

    host.delete_run(report.run).await.unwrap();

    assert!(!worktree.exists() && host.runs(9).await.unwrap().is_empty());
    assert_eq!(host.usage(&UsageQuery::default()).await.unwrap()[0].spending, report.spending);
    for file in ["journal.db", "journal.db-wal"] {
        let bytes = std::fs::read(world.paths.home.join(file)).unwrap();
        assert!(!String::from_utf8_lossy(&bytes).contains("PRIVATE-WORDS"), "{file}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_tenant_is_deleted_once_none_of_its_runs_is_live() {
    let world = World::new("");
    let host = world.lead(say("done")).agent("worker", "", never()).host();
    for tenant in ["acme", "acme", "other"] {
        host.for_tenant(tenant).unwrap().run("go").await.unwrap();
    }
    let acme = host.for_tenant("acme").unwrap();
    acme.manager().spawn(SpawnRequest::new("worker", "go")).await.unwrap();

    assert!(matches!(host.delete_tenant("acme").await, Err(Error::Agent(AgentError::Journal(JournalError::Owned(_))))));
    acme.shutdown().await;
    assert_eq!(host.delete_tenant("acme").await.unwrap(), 1);

    let spenders = host.usage(&UsageQuery::default().by(Split::Tenant)).await.unwrap();
    assert_eq!(Vec::from_iter(spenders.into_iter().map(|row| row.group.tenant)), [None, Some("other".into())]);
    assert_eq!(host.runs(9).await.unwrap().len(), 1);
}
