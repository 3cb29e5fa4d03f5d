//! `depute acp`: an ACP agent on standard input and output.

use depute::{Paths, config::Loader};
use depute_acp::{Server, Workspace};
use tokio::io::{stdin, stdout};

use crate::{
    args::Global,
    exit::{Exit, Failure},
    setup,
    signals::Signals,
    stopping,
};

pub(crate) async fn run(global: &Global) -> Result<Exit, Failure> {
    let global = global.clone();
    let grace = global.grace;
    let paths = Paths::from_env()?;
    let mut signals = Signals::listen()?;
    let server = Server::new(move |Workspace { folder, mut connectors, .. }| {
        let paths = Paths { workspace: folder, ..paths.clone() };
        // Standard input is the protocol's, so an untrusted file is an error here and never a question.
        let mut settings = Loader::new(&paths).file(global.config.as_deref()).load()?;
        // Under the same name, the user's own connector wins.
        connectors.append(&mut settings.connectors);
        settings.connectors = connectors;
        Ok(setup::builder_with(settings, &global, paths))
    });
    let ended = stopping::serve(server.serve(stdin(), stdout()), &mut signals, grace, server.drain(grace)).await;
    match ended {
        Some(ended) => {
            ended?;
            Ok(Exit::Completed)
        }
        None => {
            stopping::unless_signalled(server.shutdown(), &mut signals).await;
            Ok(Exit::Interrupted)
        }
    }
}
