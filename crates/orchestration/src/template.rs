//! Text with `{{item}}`, `{{item.FIELD}}` and `{{vars.NAME}}` in it. It is filled in one pass, so what goes in stays text.

use std::{borrow::Cow, collections::BTreeMap};

use serde_json::Value;

use crate::quoting::{HOLE, Quotes, quotes_at_holes};

/// A plan's values, by name.
pub(crate) type Vars = BTreeMap<String, String>;

/// Which placeholders there are. Any other `{{…}}` is plain text.
#[derive(Clone, Copy, Debug)]
pub(crate) struct KnownPlaceholders {
    pub(crate) item: bool,
    pub(crate) vars: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Template {
    /// Each placeholder, after the text that comes before it.
    holes: Vec<(String, Placeholder)>,
    end: String,
    /// For a command, the quotes at each placeholder.
    quotes: Vec<Quotes>,
}

#[derive(Clone, Debug)]
enum Placeholder {
    /// The item, or what these fields lead to in it.
    Item(Vec<String>),
    Var(String),
}

impl Template {
    pub(crate) fn text(text: &str, known: KnownPlaceholders) -> Self {
        let mut template = Self::default();
        let mut rest = text;
        while let Some(start) = rest.find("{{") {
            template.end.push_str(&rest[..start]);
            match Placeholder::parse(&rest[start + 2..], known) {
                Some((placeholder, after)) => {
                    template.holes.push((std::mem::take(&mut template.end), placeholder));
                    rest = after;
                }
                None => {
                    template.end.push('{');
                    rest = &rest[start + 1..];
                }
            }
        }
        template.end.push_str(rest);
        template
    }

    /// A bash command, in which each placeholder gives one word or part of one.
    pub(crate) fn command(line: &str, known: KnownPlaceholders) -> Result<Self, String> {
        if line.contains(HOLE) {
            return Err("a command cannot have a NUL character".into());
        }
        let template = Self::text(line, known);
        let mut outline: String = template.holes.iter().map(|(before, _)| format!("{before}{HOLE}")).collect();
        outline.push_str(&template.end);
        let quotes = quotes_at_holes(&outline).map_err(|place| {
            format!(
                "a placeholder cannot be kept as text {place}; put that part of the command into a script, and pass \
                 the placeholder to the script as an argument"
            )
        })?;
        Ok(Self { quotes, ..template })
    }

    /// The text with its placeholders filled. Without an item, those of the item stay as they were written.
    pub(crate) fn fill(&self, vars: &Vars, item: Option<&Value>) -> Result<String, String> {
        let mut filled = String::new();
        for (index, (before, placeholder)) in self.holes.iter().enumerate() {
            filled.push_str(before);
            let value = placeholder.value(vars, item)?;
            match self.quotes.get(index) {
                Some(_) if value.contains(HOLE) => return Err("a NUL character cannot go into a command".into()),
                Some(quotes) => quotes.push(&mut filled, &value),
                None => filled.push_str(&value),
            }
        }
        Ok(filled + &self.end)
    }

    /// For each placeholder of the item, its fields.
    pub(crate) fn item_fields(&self) -> impl Iterator<Item = &[String]> {
        self.holes.iter().filter_map(|(_, placeholder)| match placeholder {
            Placeholder::Item(fields) => Some(fields.as_slice()),
            Placeholder::Var(_) => None,
        })
    }

    pub(crate) fn has_item(&self) -> bool {
        self.item_fields().next().is_some()
    }

    pub(crate) fn var_names(&self) -> impl Iterator<Item = &str> {
        self.holes.iter().filter_map(|(_, placeholder)| match placeholder {
            Placeholder::Var(name) => Some(name.as_str()),
            Placeholder::Item(_) => None,
        })
    }
}

impl Placeholder {
    /// Reads what follows a `{{`, and gives the text after its `}}`.
    fn parse(text: &str, known: KnownPlaceholders) -> Option<(Self, &str)> {
        let text = text.trim_start_matches(' ');
        let (name, rest) = text.split_at(text.find(|c: char| !c.is_alphanumeric() && !"_-.".contains(c))?);
        let rest = rest.trim_start_matches(' ').strip_prefix("}}")?;
        let placeholder = match name.split_once('.') {
            None if name == "item" && known.item => Self::Item(Vec::new()),
            Some(("item", fields)) if known.item => Self::Item(fields.split('.').map(str::to_owned).collect()),
            Some(("vars", name)) if known.vars => Self::Var(name.to_owned()),
            _ => return None,
        };
        Some((placeholder, rest))
    }

    fn value<'a>(&self, vars: &'a Vars, item: Option<&'a Value>) -> Result<Cow<'a, str>, String> {
        match (self, item) {
            (Self::Var(name), _) => vars.get(name).map(Cow::from).ok_or_else(|| {
                format!("`{{{{vars.{name}}}}}` has no value: pass `--var {name}=VALUE`, or give it one in `[vars]`")
            }),
            (Self::Item(fields), None) => {
                let path: String = fields.iter().map(|field| format!(".{field}")).collect();
                Ok(format!("{{{{item{path}}}}}").into())
            }
            (Self::Item(fields), Some(item)) => {
                let value = fields.iter().try_fold(item, |value, field| value.get(field));
                value
                    .map(text_of)
                    .ok_or_else(|| format!("the item `{:.80}` has no `{}`", text_of(item), fields.join(".")))
            }
        }
    }
}

/// A string as it is, and any other value as JSON.
pub(crate) fn text_of(value: &Value) -> Cow<'_, str> {
    value.as_str().map_or_else(|| value.to_string().into(), Cow::from)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    const ALL: KnownPlaceholders = KnownPlaceholders { item: true, vars: true };

    #[test]
    fn placeholders_are_filled_once_and_other_braces_stay() {
        let vars = Vars::from([("v".into(), "{{item}}".into())]);
        let item = json!({"a": "{{vars.v}}", "b": {"c": [1]}});
        let template = Template::text("{{item.a}} {{ vars.v }} {{{item.b.c}}} {{items}} {{task}} {{item", ALL);
        assert_eq!(template.fill(&vars, Some(&item)).unwrap(), "{{vars.v}} {{item}} {[1]} {{items}} {{task}} {{item");
        assert_eq!(template.fill(&vars, Some(&json!("x"))).unwrap_err(), "the item `x` has no `a`");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn without_an_item_any_text_comes_back_as_it_was(text in r"(\{|\}|\{\{|\}\}|item|\.|é|x){0,12}") {
            prop_assert_eq!(Template::text(&text, ALL).fill(&Vars::new(), None).unwrap(), text);
        }
    }
}
