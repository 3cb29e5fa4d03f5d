//! Depute as an MCP server, so that any MCP client can hand work to a host's agents.
//!
//! The tools are the ones that a lead gets, under names without the leading underscores. The client stands in for the
//! built-in lead, so its calls are autonomous.
//!
//! ```no_run
//! # async fn example(input: tokio::io::Empty, output: tokio::io::Sink) -> Result<(), Box<dyn std::error::Error>> {
//! let standby = depute::Host::load()?.stand_by("an MCP connection").await?;
//! let report = depute_mcp_server::serve_on_demand(standby, |run| eprintln!("run {}", run.id()), input, output).await?;
//! # Ok(()) }
//! ```

mod call;
mod connection;
mod page;
mod server;

use std::sync::Arc;

use depute::{Launch, Run, RunReport, front_end::Standby};
use rmcp::{
    RoleServer, ServiceExt,
    service::{RxJsonRpcMessage, ServerInitializeError, TxJsonRpcMessage},
    transport::{Transport, async_rw::AsyncRwTransport},
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::mpsc,
};

use crate::{
    connection::{Connection, Opener},
    server::Server,
};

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
    let served = serve_connection(Connection::in_run(launch.run().clone()), input, output).await;
    let report = launch.complete().await?;
    served.map(|()| report)
}

/// As [`serve`], but the run opens only at the client's first delegation, and `on_open` is then told of it. A
/// connection that delegates nothing leaves no run, and gives no report.
pub async fn serve_on_demand(
    standby: Standby,
    on_open: impl Fn(&Run) + Send + Sync + 'static,
    input: impl AsyncRead + Send + Unpin + 'static,
    output: impl AsyncWrite + Send + Unpin + 'static,
) -> Result<Option<RunReport>, ServeError> {
    let (launches, mut opened) = mpsc::unbounded_channel();
    let opener = Opener { standby, on_open: Box::new(on_open), launches };
    let served = serve_connection(Connection::on_demand(opener), input, output).await;
    let report = match opened.try_recv() {
        Ok(launch) => Some(launch.complete().await?),
        Err(_) => None,
    };
    served.map(|()| report)
}

/// Answers the client until its input ends, and then cancels what still works.
async fn serve_connection(
    connection: Connection,
    input: impl AsyncRead + Send + Unpin + 'static,
    output: impl AsyncWrite + Send + Unpin + 'static,
) -> Result<(), ServeError> {
    let connection = Arc::new(connection);
    let transport = CancelOnEof { inner: AsyncRwTransport::new_server(input, output), connection: connection.clone() };
    let failure = match Server::new(connection.clone()).serve(transport).await {
        Ok(service) => service.waiting().await.err().map(|error| error.to_string()),
        Err(ServerInitializeError::ConnectionClosed(_)) => None,
        Err(error) => Some(error.to_string()),
    };
    connection.end();
    match failure {
        Some(failure) => Err(ServeError::Connection(failure)),
        None => Ok(()),
    }
}

/// Cancels the run the moment that the input ends. rmcp would first wait some seconds for the open calls, and a
/// client may kill its server sooner.
struct CancelOnEof<T> {
    inner: T,
    connection: Arc<Connection>,
}

impl<T: Transport<RoleServer>> Transport<RoleServer> for CancelOnEof<T> {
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
            self.connection.end();
        }
        message
    }

    async fn close(&mut self) -> Result<(), T::Error> {
        self.inner.close().await
    }
}
