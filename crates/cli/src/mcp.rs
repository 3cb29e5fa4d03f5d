//! `depute mcp`. Standard output belongs to the protocol.

use depute::{Host, Job, Paths};

use crate::{
    args::Global,
    exit::{Exit, Failure},
    output::tell,
    setup,
    signals::Signals,
    stopping,
};

pub(crate) async fn run(global: &Global) -> Exit {
    let served = async {
        let mut signals = Signals::listen()?;
        // No approver: the terminal, if there is one, belongs to the client.
        let host = setup::builder(global, Paths::from_env()?)?.build()?;
        let exit = stopping::serve(serve(&host), &mut signals, global.grace, host.drain(global.grace)).await;
        stopping::shut_down(&host, &mut signals).await;
        exit.unwrap_or(Ok(Exit::Interrupted))
    };
    served.await.unwrap_or_else(|failure: Failure| failure.report(false))
}

async fn serve(host: &Host) -> Result<Exit, Failure> {
    let launch = host.prepare(Job::Open("an MCP connection".into())).await?;
    launch.notices().iter().for_each(|notice| tell(format_args!("warning: {notice}")));
    tell(format_args!("run {}", launch.run().id()));
    let served = depute_mcp_server::serve(launch, tokio::io::stdin(), tokio::io::stdout()).await;
    served.map(|_| Exit::Completed).map_err(|error| Failure::new(Exit::Otherwise, error))
}
