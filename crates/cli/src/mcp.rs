//! `depute mcp`. Standard output belongs to the protocol.

use std::sync::Arc;

use depute::{ApprovalRequest, Approver, Decision, Host, Paths, Run, async_trait};

use crate::{
    args::{ApprovalMode, Global},
    exit::{Exit, Failure},
    output::{tell, warn_of},
    setup,
    signals::Signals,
    stopping,
};

pub(crate) async fn run(global: &Global) -> Exit {
    let served = async {
        let mut signals = Signals::listen()?;
        let host = host(global)?;
        let exit = stopping::serve(serve(&host), &mut signals, global.grace, host.drain(global.grace)).await;
        stopping::shut_down(&host, &mut signals).await;
        exit.unwrap_or(Ok(Exit::Interrupted))
    };
    served.await.unwrap_or_else(|failure: Failure| failure.report(false))
}

/// Nobody is asked on the terminal: if there is one, it belongs to the client.
fn host(global: &Global) -> Result<Host, Failure> {
    // A run that parked would be closed, while its client is still connected and may have more for it to do.
    let unparked = Global { approvals: ApprovalMode::Ask, ..global.clone() };
    let mut builder = setup::builder(&unparked, Paths::from_env()?)?;
    if global.approvals == ApprovalMode::Park {
        builder = builder.approver(Arc::new(DecidedElsewhere));
    }
    Ok(builder.build()?)
}

/// Leaves each question open, until `depute approve` or `depute deny` decides it.
struct DecidedElsewhere;

#[async_trait]
impl Approver for DecidedElsewhere {
    async fn approve(&self, _: ApprovalRequest) -> Decision {
        std::future::pending().await
    }
}

async fn serve(host: &Host) -> Result<Exit, Failure> {
    let standby = host.stand_by("an MCP connection").await?;
    warn_of(standby.notices());
    let announce = |run: &Run| tell(format_args!("run {}", run.id()));
    let served = depute_mcp_server::serve_on_demand(standby, announce, tokio::io::stdin(), tokio::io::stdout()).await;
    served.map(|_| Exit::Completed).map_err(|error| Failure::new(Exit::Failed, error))
}
