//! What a JSON Schema says of a value's kind and members. Where it is unclear, the value may be anything.

use std::collections::BTreeSet;

use serde_json::{Value, value::RawValue};

/// How many schemas may describe one value. References can go round in circles.
const MAX_PARTS: usize = 256;
const COMBINERS: [&str; 3] = ["allOf", "anyOf", "oneOf"];

/// JSON's kinds of values, with numbers told apart by how they are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Null,
    Boolean,
    Integer,
    Fraction,
    String,
    Array,
    Object,
}

impl Kind {
    pub(super) fn of(value: &RawValue) -> Self {
        match value.get().as_bytes().first() {
            Some(b'n') => Self::Null,
            Some(b't' | b'f') => Self::Boolean,
            Some(b'"') => Self::String,
            Some(b'[') => Self::Array,
            Some(b'{') => Self::Object,
            _ if value.get().contains(['.', 'e', 'E']) => Self::Fraction,
            _ => Self::Integer,
        }
    }

    fn has_name(self, name: &Value) -> bool {
        match self {
            Self::Null => name == "null",
            Self::Boolean => name == "boolean",
            Self::Integer => name == "integer" || name == "number",
            Self::Fraction => name == "number",
            Self::String => name == "string",
            Self::Array => name == "array",
            Self::Object => name == "object",
        }
    }

    fn includes(self, value: &Value) -> bool {
        serde_json::value::to_raw_value(value).is_ok_and(|value| Self::of(&value) == self)
    }
}

/// The schemas that describe one value: its own, their branches, and what they refer to.
pub(super) struct Shape<'a> {
    root: &'a Value,
    parts: Vec<&'a Value>,
}

impl<'a> Shape<'a> {
    pub(super) fn of_root(root: &'a Value) -> Self {
        Self::new(root, vec![root])
    }

    fn new(root: &'a Value, mut parts: Vec<&'a Value>) -> Self {
        let mut next = 0;
        while parts.len() < MAX_PARTS
            && let Some(&part) = parts.get(next)
        {
            parts.extend(inner_schemas(root, part));
            next += 1;
        }
        Self { root, parts }
    }

    /// Whether any branch takes a value of this kind.
    pub(super) fn takes(&self, kind: Kind) -> bool {
        let takes = |part: &&Value| match (&part["type"], &part["enum"], part.get("const")) {
            (Value::Array(names), ..) => names.iter().any(|name| kind.has_name(name)),
            (name @ Value::String(_), ..) => kind.has_name(name),
            (_, Value::Array(values), _) => values.iter().any(|value| kind.includes(value)),
            (_, _, Some(value)) => kind.includes(value),
            // If it has branches, those answer for it.
            _ => inner_schemas(self.root, part).next().is_none(),
        };
        self.parts.len() >= MAX_PARTS || self.parts.iter().any(takes)
    }

    /// Whether it takes this string, which is given as JSON: it takes strings, and lists none or lists that one.
    pub(super) fn takes_text(&self, json: &str) -> bool {
        let mut listed = self.parts.iter().filter_map(|part| part["enum"].as_array()).flatten().peekable();
        let is_free = listed.peek().is_none() || self.parts.len() > 1;
        self.takes(Kind::String) && (is_free || listed.any(|value| value.as_str() == Some(json.trim_matches('"'))))
    }

    pub(super) fn property(&self, name: &str) -> Option<Self> {
        self.inner(|part| part["properties"].get(name))
    }

    pub(super) fn items(&self) -> Option<Self> {
        self.inner(|part| part.get("items").filter(|_| part.get("prefixItems").is_none()))
    }

    pub(super) fn property_names(&self) -> BTreeSet<&'a str> {
        let tables = self.parts.iter().filter_map(|part| part["properties"].as_object());
        tables.flat_map(|table| table.keys().map(String::as_str)).collect()
    }

    pub(super) fn requires(&self, name: &str) -> bool {
        self.parts.iter().filter_map(|part| part["required"].as_array()).flatten().any(|required| required == name)
    }

    /// Whether it invites members beyond its properties, or says nothing of its members at all. JSON Schema's own
    /// default is to take any, but a tool that lists its arguments and is given another one drops it.
    pub(super) fn takes_any_name(&self) -> bool {
        const KEYS: [&str; 3] = ["additionalProperties", "patternProperties", "unevaluatedProperties"];
        let mut said = self.parts.iter().flat_map(|part| KEYS.iter().filter_map(|key| part.get(key))).peekable();
        if said.peek().is_none() {
            return self.property_names().is_empty();
        }
        said.any(|others| others != false)
    }

    /// The shape of a member or an item, whose schema `pick` finds in each of the parts.
    fn inner(&self, pick: impl Fn(&'a Value) -> Option<&'a Value>) -> Option<Self> {
        let parts: Vec<_> = self.parts.iter().copied().filter_map(pick).collect();
        (!parts.is_empty()).then(|| Self::new(self.root, parts))
    }
}

/// A schema's branches, and the one that it refers to.
fn inner_schemas<'a>(root: &'a Value, schema: &'a Value) -> impl Iterator<Item = &'a Value> {
    let target = schema["$ref"].as_str().and_then(|reference| root.pointer(reference.strip_prefix('#')?));
    COMBINERS.iter().filter_map(|key| schema[key].as_array()).flatten().chain(target)
}
