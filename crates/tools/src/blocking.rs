//! Runs blocking work off the async threads.

use std::panic::resume_unwind;

use tokio_util::sync::CancellationToken;

/// Runs `work` on the blocking pool. Dropping the future cancels the token, which long work should watch.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce(&CancellationToken) -> T + Send + 'static) -> T {
    let cancel = CancellationToken::new();
    let _guard = cancel.clone().drop_guard();
    match tokio::task::spawn_blocking(move || work(&cancel)).await.map_err(|error| error.try_into_panic()) {
        Ok(value) => value,
        Err(Ok(panic)) => resume_unwind(panic),
        // The runtime is shutting down, and is about to drop this future too.
        Err(Err(_)) => std::future::pending().await,
    }
}
