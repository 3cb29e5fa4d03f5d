//! Fits a tool's input schema to the model APIs, which take only a plain object at the top.
//!
//! The result may allow more than the original did. The server still checks each call.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};

const COMBINERS: [&str; 3] = ["allOf", "anyOf", "oneOf"];
const MAX_DEPTH: usize = 32;

/// `schema` as an object that has the properties of all its branches.
pub(super) fn plain_object(schema: &Map<String, Value>) -> Value {
    let mut whole = Value::from(schema.clone());
    let mut merger = Merger { whole: &whole, followed: BTreeSet::new(), properties: BTreeMap::new(), is_open: false };
    let required = merger.add(&whole, 0);
    let is_open = merger.is_open;
    // The top level's own form of a property wins. Otherwise it may take the form of any branch.
    let properties = merger.properties.into_iter().map(|(name, forms)| {
        let form = match (whole["properties"].get(name), &forms[..]) {
            (Some(own), _) | (None, &[own]) => own.clone(),
            (None, _) => json!({"anyOf": forms}),
        };
        (name.to_owned(), form)
    });
    // Both borrow from `whole`, so they are copied out before it changes.
    let properties = properties.collect();
    let required = json!(required);
    whole["type"] = "object".into();
    whole["properties"] = Value::Object(properties);
    whole["required"] = required;
    if is_open && whole.get("additionalProperties").is_none() {
        whole["additionalProperties"] = true.into();
    }

    let branches_are_named = redirect_references(&mut whole);
    let Value::Object(mut plain) = whole else { return whole };
    let branches: Map<_, _> = COMBINERS.iter().filter_map(|&key| plain.remove_entry(key)).collect();
    if branches_are_named && let Value::Object(definitions) = plain.entry("$defs").or_insert(json!({})) {
        definitions.insert("_branches".into(), branches.into());
    }
    plain.retain(|key, value| match key.as_str() {
        "$ref" | "const" | "enum" | "not" => false,
        "required" => *value != json!([]),
        _ => true,
    });
    plain.into()
}

/// Gathers the forms that each property takes.
struct Merger<'a> {
    whole: &'a Value,
    followed: BTreeSet<&'a str>,
    properties: BTreeMap<&'a str, Vec<&'a Value>>,
    /// Whether some branch invites other properties than those it lists.
    is_open: bool,
}

impl<'a> Merger<'a> {
    /// Takes in a schema and its branches, and returns the properties that it requires whichever branch holds.
    fn add(&mut self, schema: &'a Value, depth: usize) -> BTreeSet<&'a str> {
        for (name, form) in schema["properties"].as_object().into_iter().flatten() {
            let forms = self.properties.entry(name).or_default();
            if !forms.contains(&form) {
                forms.push(form);
            }
        }
        self.is_open |= schema.get("additionalProperties").is_some_and(|others| others != false);
        let list = |key: &str| schema[key].as_array().into_iter().flatten();
        let mut required: BTreeSet<_> = list("required").filter_map(Value::as_str).collect();
        if depth == MAX_DEPTH {
            return required;
        }
        let pointer = schema["$ref"].as_str().and_then(|reference| reference.strip_prefix('#'));
        // Each reference is followed once, since a schema may refer to itself.
        let referred = match pointer {
            Some(pointer) if self.followed.insert(pointer) => self.whole.pointer(pointer),
            _ => None,
        };
        for part in list("allOf").chain(referred) {
            required.extend(self.add(part, depth + 1));
        }
        for key in ["anyOf", "oneOf"] {
            let in_all = list(key).map(|branch| self.add(branch, depth + 1)).reduce(|one, other| &one & &other);
            required.extend(in_all.unwrap_or_default());
        }
        required
    }
}

/// Points each reference into a top-level branch at `$defs`, where the branches move. Tells whether there was any.
fn redirect_references(value: &mut Value) -> bool {
    let mut found = false;
    if let Some(Value::String(target)) = value.get_mut("$ref")
        && COMBINERS.iter().any(|key| target.starts_with(&format!("#/{key}/")))
    {
        target.insert_str(1, "/$defs/_branches");
        found = true;
    }
    match value {
        Value::Object(members) => {
            for member in members.values_mut() {
                found |= redirect_references(member);
            }
        }
        Value::Array(items) => {
            for item in items {
                found |= redirect_references(item);
            }
        }
        _ => {}
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plain(schema: &Value) -> Value {
        plain_object(schema.as_object().unwrap())
    }

    #[test]
    fn a_plain_schema_stays_and_any_other_becomes_an_object() {
        let usual = json!({"type": "object", "properties": {"a": {"anyOf": [true]}}, "required": ["a"], "title": "T"});
        assert_eq!(plain(&usual), usual);
        for odd in [json!({}), json!({"type": ["object", "null"], "properties": null, "not": {}}), json!({"$ref": "#"})]
        {
            assert_eq!(plain(&odd), json!({"type": "object", "properties": {}}));
        }
    }

    #[test]
    fn alternatives_give_all_their_properties_and_require_only_what_each_does() {
        let branch =
            |name: &str| json!({"properties": {"kind": {"const": name}, name: {}}, "required": ["kind", name]});
        let properties = json!({"kind": {"anyOf": [{"const": "a"}, {"const": "b"}]}, "a": {}, "b": {}});
        for key in ["anyOf", "oneOf"] {
            let expected = json!({"type": "object", "properties": properties, "required": ["kind"]});
            assert_eq!(plain(&json!({key: [branch("a"), branch("b")]})), expected);
        }
    }

    #[test]
    fn parts_and_references_are_merged_with_all_that_they_require() {
        let definitions = json!({"A": {"properties": {"a": {}}, "required": ["a"], "allOf": [{"$ref": "#/$defs/A"}]}});
        let parts = json!([{"$ref": "#/$defs/A"}, {"properties": {"b": {}}, "required": ["b"]}]);
        assert_eq!(
            plain(&json!({"$defs": definitions, "allOf": parts})),
            json!({"$defs": definitions, "type": "object", "properties": {"a": {}, "b": {}}, "required": ["a", "b"]})
        );
    }

    #[test]
    fn a_branch_that_takes_any_property_opens_the_whole() {
        let schema = json!({"anyOf": [{"properties": {"a": {}}}, {"additionalProperties": {"type": "string"}}]});
        assert_eq!(plain(&schema)["additionalProperties"], true);
    }

    #[test]
    fn a_reference_into_a_branch_still_leads_there() {
        let properties = json!({"a": {"type": "string"}, "b": {"$ref": "#/anyOf/0/properties/a"}});
        let schema = plain(&json!({"anyOf": [{"properties": properties}]}));
        let target = schema["properties"]["b"]["$ref"].as_str().unwrap();
        assert_eq!(schema.pointer(&target[1..]), Some(&properties["a"]));
    }
}
