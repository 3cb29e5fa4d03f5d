//! Waits that say why they last.

use std::{pin::pin, time::Duration};

use tokio::time::{Instant, timeout_at};

use crate::{Stop, TurnEvent, TurnHooks};

/// A shorter wait is not worth a word.
pub(super) const LONG_WAIT: Duration = Duration::from_secs(10);

/// Awaits `future`, for at most `limit`, and gives `None` after that.
///
/// Once the wait is long, the hooks are told `why`, and again each time that it has grown threefold.
pub(super) async fn timeout_and_explain<T>(
    hooks: &dyn TurnHooks,
    limit: Duration,
    future: impl Future<Output = T>,
    why: impl Fn() -> String,
) -> Result<Option<T>, Stop> {
    let began = Instant::now();
    let mut future = pin!(future);
    let mut waited = LONG_WAIT.min(limit);
    loop {
        match timeout_at(began + waited, &mut future).await {
            Ok(output) => return Ok(Some(output)),
            Err(_) if waited >= limit => return Ok(None),
            Err(_) => {}
        }
        let reason = format!("after {}, {}", depute_config::duration::format(waited), why());
        hooks.record(TurnEvent::Waiting(&reason)).await?;
        waited = waited.saturating_mul(3).min(limit);
    }
}

/// Awaits `future` and explains a long wait, with no limit. Something else must be sure to end the wait.
pub(super) async fn wait_and_explain<T>(
    hooks: &dyn TurnHooks,
    future: impl Future<Output = T>,
    why: impl Fn() -> String,
) -> Result<T, Stop> {
    let output = timeout_and_explain(hooks, Duration::MAX, future, why).await?;
    output.ok_or_else(|| Stop::failed("a wait never ended"))
}
