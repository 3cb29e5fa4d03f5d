//! The scenarios and the single checks that Depute is not held to, each with its reason. All others must pass.

use super::suite::{Scenario, Side};

const TEST_TOOLS: &str = "it calls a test tool, which only the suite's own servers have";
const HTTP: &str = "it tests the HTTP transport, and `depute mcp` speaks stdio";
const UNDECLARED: &str = "it needs a capability that Depute does not declare";

/// The beginnings of names, parted by spaces.
type Exemption = (&'static str, &'static str);

const CLIENT_SCENARIOS: [Exemption; 2] = [
    ("elicitation-", UNDECLARED),
    (
        "auth/basic-cimd",
        "it is for a client that publishes its metadata on the web, and Depute registers itself instead",
    ),
];

const SERVER_SCENARIOS: [Exemption; 3] = [
    ("completion- logging- prompts- resources- sep-2164-resource-", UNDECLARED),
    ("dns-rebinding- http- server-session-lifecycle server-sse-", HTTP),
    (
        "elicitation- json-schema- tools-call- input-required-result-basic- input-required-result-capability- \
         input-required-result-ignore- input-required-result-missing- input-required-result-multi \
         input-required-result-non-tool- input-required-result-request- input-required-result-result- \
         input-required-result-tampered- input-required-result-validate-",
        TEST_TOOLS,
    ),
];

const CHECKS: [Exemption; 4] = [
    (
        "sep-2575-server-rejects-undeclared-capability sep-2575-missing-capability-http-400 \
         sep-2575-http-server-no-independent-requests-on-stream sep-2575-server-no-log-without-loglevel",
        TEST_TOOLS,
    ),
    (
        "sep-2575-http-server-header-mismatch-400 sep-2575-http-server-meta-invalid-400 \
         sep-2575-http-server-method-not-found-404 sep-2575-http-server-unsupported-version-400",
        HTTP,
    ),
    ("sep-2549-prompts-list- sep-2549-resources-list- sep-2549-resources-templates-list-", UNDECLARED),
    (
        "sep-2106-client-composition-keywords-preserved",
        "model APIs refuse `allOf` at the top of a tool's schema, so Depute merges its branches there on purpose",
    ),
];

pub(super) fn of_scenario(scenario: &Scenario) -> Option<&'static str> {
    if scenario.versions.is_empty() {
        return Some("it tests an optional extension, which Depute does not have");
    }
    let exemptions = if scenario.side == Side::Client { &CLIENT_SCENARIOS[..] } else { &SERVER_SCENARIOS };
    reason_for(&scenario.name, exemptions)
}

pub(super) fn of_check(id: &str) -> Option<&'static str> {
    reason_for(id, &CHECKS)
}

fn reason_for(name: &str, exemptions: &[Exemption]) -> Option<&'static str> {
    let covers = |(beginnings, _): &&Exemption| beginnings.split(' ').any(|beginning| name.starts_with(beginning));
    exemptions.iter().find(covers).map(|(_, reason)| *reason)
}
