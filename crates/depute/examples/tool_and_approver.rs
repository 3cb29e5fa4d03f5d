//! A typed tool of the host's own, and an approver that decides on each call of it.

use std::{error::Error, sync::Arc};

use depute::{AgentDefinition, ApprovalRequest, Approver, Decision, Host, Paths, Tool, async_trait};

const SETTINGS: &str = r#"
    model = "scripted/lead"
    providers.scripted = { kind = "stub", script = "crates/depute/examples/script.toml" }
    permissions.ask = ["refund"]
    journal.enabled = false
"#;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Refund {
    /// The order's number.
    order: u32,
    /// How much to pay back.
    cents: u32,
}

struct SmallRefundsOnly;

#[async_trait]
impl Approver for SmallRefundsOnly {
    async fn approve(&self, request: ApprovalRequest) -> Decision {
        println!("{} asks for {}", request.lineage.join(" > "), request.call.arguments);
        match request.call.parse() {
            Ok(Refund { cents: ..5000, .. }) => Decision::Once,
            _ => Decision::Deny,
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let refund = Tool::new("refund", "Pays a customer back.", async |Refund { order, cents }| {
        Ok(format!("Refunded {cents} cents on order {order}."))
    });
    let worker =
        AgentDefinition::new("worker", "Handles refunds.").with_model("scripted/clerk").with_tools(["refund"])?;
    let host = Host::builder(SETTINGS.parse()?, Paths::from_env()?)
        .without_agent_files()
        .agent(worker)
        .tool(refund)
        .approver(Arc::new(SmallRefundsOnly))
        .build()?;

    let report = host.run("Refund orders 17 and 18.").await?;
    println!("{}", report.output);
    assert!(report.output.contains("order 17") && !report.output.contains("order 18"));
    Ok(())
}
