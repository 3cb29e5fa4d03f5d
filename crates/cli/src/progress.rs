//! A line on stderr as each sub-agent starts and stops.

use std::collections::HashSet;

use depute::{EventKind, Host, subagent::Events};

use crate::output::{one_line, tell};

pub(crate) async fn show(host: Host, mut events: Events) {
    let mut used = HashSet::new();
    while let Some(event) = events.next().await {
        match event.kind {
            EventKind::Started { agent_id, depth, task, .. } => {
                if used.insert(agent_id.clone()) {
                    host.warnings_about(&agent_id).iter().for_each(|warning| tell(format_args!("warning: {warning}")));
                }
                if depth > 0 {
                    tell(format_args!("{agent_id} {:.8}: {}", event.agent, one_line(&task, 80)));
                }
            }
            EventKind::Finished { record } if record.depth > 0 => {
                tell(format_args!("{} {:.8} {}", record.agent_id, record.id, record.status));
            }
            _ => {}
        }
    }
}
