//! The difference between two texts, for a person who is asked to approve it.

use std::time::Duration;

use similar::TextDiff;

/// After this the diff is still right, but may not be the shortest.
const TIMEOUT: Duration = Duration::from_secs(1);

/// The hunks of the unified diff that turns `before` into `after`, without the two lines that name the files. It may
/// take a second.
pub fn unified_diff(before: &str, after: &str) -> String {
    TextDiff::configure().timeout(TIMEOUT).diff_lines(before, after).unified_diff().to_string()
}
