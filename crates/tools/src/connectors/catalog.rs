//! A server's tools, under names that every model API takes.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::Arc,
};

use depute_llm::ToolSpec;
use rmcp::model::Tool;

use super::schema::plain_object;

const MAX_DESCRIPTION_BYTES: usize = 8 << 10;

#[derive(Debug)]
pub(super) struct Catalog {
    pub(super) specs: Arc<[ToolSpec]>,
    pub(super) instructions: Option<Arc<str>>,
    real_names: HashMap<String, String>,
}

impl Catalog {
    /// A tool that is listed twice counts once.
    pub(super) fn new(connector: &str, tools: Vec<Tool>, instructions: Option<&str>) -> Self {
        let mut real_names = HashMap::new();
        let mut specs = Vec::new();
        for tool in tools {
            if let Entry::Vacant(entry) = real_names.entry(offered_name(connector, &tool.name)) {
                specs.push(spec(connector, entry.key(), &tool));
                entry.insert(tool.name.into_owned());
            }
        }
        let instructions = instructions.map(str::trim).filter(|text| !text.is_empty()).map(Arc::from);
        Self { specs: specs.into(), instructions, real_names }
    }

    /// What the server calls the tool that models know as `offered`.
    pub(super) fn real_name(&self, offered: &str) -> Option<&str> {
        self.real_names.get(offered).map(String::as_str)
    }
}

fn spec(connector: &str, name: &str, tool: &Tool) -> ToolSpec {
    let description = tool.description.as_deref().or(tool.title.as_deref()).unwrap_or_default();
    let schema = plain_object(&tool.input_schema);
    let spec = ToolSpec::new(name, &description[..description.floor_char_boundary(MAX_DESCRIPTION_BYTES)], &schema)
        .in_group(format!("mcp__{connector}"))
        .in_group(format!("mcp__{connector}__{}", tool.name));
    if tool.annotations.as_ref().is_some_and(|hints| hints.read_only_hint == Some(true)) {
        spec.read_only()
    } else {
        spec
    }
}

/// The full name, or an alias that depends on nothing but the two names, and so is the same in every process.
fn offered_name(connector: &str, tool: &str) -> String {
    let full = format!("mcp__{connector}__{tool}");
    // Otherwise `a__b` with `c` would meet `a` with `b__c`.
    let splits_one_way = !format!("{connector}_").contains("__");
    if splits_one_way && ToolSpec::is_legal_name(&full) {
        return full;
    }
    let stem: String = full.chars().map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' }).collect();
    let digest = depute_config::text::digest(format!("{}:{full}", connector.len()));
    format!("{stem:.51}_{digest:.12}")
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use proptest::prelude::*;

    use super::*;

    #[test]
    fn names_that_join_to_the_same_text_stay_apart() {
        assert_eq!(offered_name("a", "b__c"), "mcp__a__b__c");
        assert_ne!(offered_name("a__b", "c"), "mcp__a__b__c");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn different_tools_get_different_legal_names(
            tools in prop::collection::hash_set(("[a_.]{1,3}", "(x{60})?[a_.é]{0,3}"), 0..20),
        ) {
            let names: HashSet<_> = tools.iter().map(|(server, tool)| offered_name(server, tool)).collect();
            prop_assert!(names.iter().all(|name| ToolSpec::is_legal_name(name)));
            prop_assert_eq!(names.len(), tools.len());
        }
    }
}
