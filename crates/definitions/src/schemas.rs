//! Withholds the agents whose `result_schema` cannot be used. This crate has no validator, so its caller brings one.

use std::fmt::Display;

use depute_config::text::read_text;

use crate::{
    Definitions, Diagnostic, Severity,
    diagnostic::{Finding, Place},
    syntax::same_word,
};

/// An error for each agent file whose schema `validate` refuses. Those agents are taken out, like any that did not load.
pub fn check_result_schemas<E: Display>(
    definitions: &mut Definitions,
    validate: impl Fn(&serde_json::Value) -> Result<(), E>,
) -> Vec<Diagnostic> {
    let errors = definitions.iter().filter_map(|agent| {
        let error = validate(agent.result_schema.as_ref()?).err()?;
        let path = agent.path.clone()?;
        let text = read_text(&path).unwrap_or_default();
        let lines: Vec<_> = text.lines().collect();
        let has_key = |line: &&str| line.split_once(':').is_some_and(|(key, _)| same_word(key, "result_schema"));
        let at = lines.iter().position(has_key).map(|index| Place::line(index + 1));
        let finding = Finding::new(at, error.to_string(), "correct the schema");
        Some((agent.name.clone(), finding.about(Severity::Error, path, Some(&agent.name), &lines)))
    });
    let (names, diagnostics): (Vec<_>, _) = errors.unzip();
    for name in &names {
        definitions.take_out(name);
    }
    diagnostics
}
