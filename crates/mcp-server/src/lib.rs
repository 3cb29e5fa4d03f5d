//! Depute as an MCP server, so that any MCP client can hand work to a host's agents.
//!
//! The tools are the ones that a lead gets, under names without the leading underscores. The client stands in for the
//! built-in lead, so its calls are autonomous.
//!
//! ```no_run
//! # async fn example(input: tokio::io::Empty, output: tokio::io::Sink) -> Result<(), Box<dyn std::error::Error>> {
//! let launch = depute::Host::load()?.prepare(depute::Job::Open("an MCP connection".into())).await?;
//! let report = depute_mcp_server::serve(launch, input, output).await?;
//! # Ok(()) }
//! ```

mod call;
mod server;

use depute::{Launch, Run, RunReport};
use rmcp::{
    RoleServer, ServiceExt,
    service::{RxJsonRpcMessage, ServerInitializeError, TxJsonRpcMessage},
    transport::{Transport, async_rw::AsyncRwTransport},
};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::server::Server;

/// Why a connection did not end in good order.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ServeError {
    /// The client did not speak MCP.
    #[error("the MCP connection failed: {0}")]
    Connection(String),
    /// The run could not be closed.
    #[error(transparent)]
    Host(#[from] depute::Error),
}

/// Serves one connection in the run of `launch`, a [`Job::Open`](depute::Job::Open). When `input` ends, it cancels
/// the agents that still work, and closes the run.
///
/// Dropping the future interrupts the run instead.
pub async fn serve(
    launch: Launch,
    input: impl AsyncRead + Send + Unpin + 'static,
    output: impl AsyncWrite + Send + Unpin + 'static,
) -> Result<RunReport, ServeError> {
    let run = launch.run().clone();
    let transport = Cancelling { inner: AsyncRwTransport::new_server(input, output), run: run.clone() };
    let fault = match Server::new(run.clone()).serve(transport).await {
        Ok(service) => service.waiting().await.err().map(|error| error.to_string()),
        Err(ServerInitializeError::ConnectionClosed(_)) => None,
        Err(error) => Some(error.to_string()),
    };
    run.cancel_all();
    let report = launch.complete().await?;
    fault.map_or(Ok(report), |fault| Err(ServeError::Connection(fault)))
}

/// Cancels the run the moment that the input ends. rmcp would first wait some seconds for the open calls, and a
/// client may kill its server sooner.
struct Cancelling<T> {
    inner: T,
    run: Run,
}

impl<T: Transport<RoleServer>> Transport<RoleServer> for Cancelling<T> {
    type Error = T::Error;

    fn send(
        &mut self,
        message: TxJsonRpcMessage<RoleServer>,
    ) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        self.inner.send(message)
    }

    async fn receive(&mut self) -> Option<RxJsonRpcMessage<RoleServer>> {
        let message = self.inner.receive().await;
        if message.is_none() {
            self.run.cancel_all();
        }
        message
    }

    async fn close(&mut self) -> Result<(), T::Error> {
        self.inner.close().await
    }
}
