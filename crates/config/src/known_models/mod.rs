//! The bundled prices and limits of well-known models.

mod table;

use std::{cmp::Reverse, num::NonZeroU64};

use self::table::{MODELS, Row};
use crate::{ModelInfo, Price, Usd};

/// What routers and clouds put before these models' ids, and their price in percent of the vendor's. Bedrock charges a
/// tenth more for a model in one region.
const PREFIXES: &[(&str, u64)] = &[
    ("anthropic/", 100),
    ("google/", 100),
    ("openai/", 100),
    ("x-ai/", 100),
    ("models/", 100),
    ("global.anthropic.", 100),
    ("anthropic.", 110),
    ("us.anthropic.", 110),
    ("eu.anthropic.", 110),
    ("apac.anthropic.", 110),
];

impl ModelInfo {
    /// The bundled facts about a model, by the id that its API takes.
    ///
    /// The id may have its vendor before it and a date after it. Any other addition makes it another model. A model
    /// that is not known has the limits of its nearest older relative, if it has one, and never a price.
    pub fn bundled(model: &str) -> Self {
        let unprefixed = PREFIXES.iter().find_map(|&(prefix, percent)| Some((model.strip_prefix(prefix)?, percent)));
        let (id, percent) = unprefixed.unwrap_or((model, 100));
        if id.contains('/') {
            return Self::default();
        }
        let info = look_up("", id);
        Self { price: info.price.map(|price| price.percent(percent)), ..info }
    }

    /// The bundled facts about a model at the well-known provider of this name. An open model's figures depend on who
    /// serves it, and so do a few prices on `vertex`.
    pub fn bundled_at(provider: &str, model: &str) -> Self {
        let there = look_up(&format!("{provider}/"), model);
        let anywhere = Self::bundled(model);
        // A relative's limits are only a guess, so they give way to those of the model itself.
        if there.price.is_none() && anywhere.price.is_some() { anywhere } else { there.or(anywhere) }
    }
}

/// The facts about `id`, from the rows whose names start with `prefix`.
fn look_up(prefix: &str, id: &str) -> ModelInfo {
    let named = MODELS.iter().filter_map(|row| Some((row.0.strip_prefix(prefix)?, row)));
    // A name with a slash is for one provider alone.
    let rows = named.filter(|(name, _)| !prefix.is_empty() || !name.contains('/'));
    let row = |id: &str| rows.clone().find(|(name, _)| is_same(name, id)).map(|(_, row)| row);
    let own = row(id).or_else(|| row(undated(id)?)).map(info).unwrap_or_default();
    if own.max_output_tokens.is_some() {
        return own;
    }
    let relative = relative(rows, undated(id).unwrap_or(id)).map(info).unwrap_or_default();
    own.or(ModelInfo { price: None, ..relative })
}

fn info(&(_, window, cap, dollars): &Row) -> ModelInfo {
    // The table has 0 for a figure that is not known.
    let amount = |dollars: f64| Usd::try_from(dollars).ok().filter(|_| dollars > 0.0);
    let [input, output, cache_read, cache_write, thousand_searches] = dollars;
    let [input, output, cache_read, cache_write] = [input, output, cache_read, cache_write].map(amount);
    let search = amount(thousand_searches / 1000.0);
    ModelInfo {
        context_window: NonZeroU64::new(window),
        max_output_tokens: NonZeroU64::new(cap),
        price: input.zip(output).map(|(input, output)| Price { input, output, cache_read, cache_write, search }),
    }
}

/// The latest model of the same family that is no newer than `id`, and if possible of the same line. Of several, it is
/// the one with the lowest cap, which the others take too.
fn relative(rows: impl Iterator<Item = (&'static str, &'static Row)>, id: &str) -> Option<&'static Row> {
    let wanted = Lineage::of(id);
    let rows = rows.filter(|(name, _)| name.starts_with(wanted.family));
    let complete = rows.filter(|&(name, &(_, window, cap, _))| window > 0 && cap > 0 && undated(name).is_none());
    let older = complete.map(|(name, row)| (Lineage::of(name), row)).filter(|(lineage, _)| wanted.follows(lineage));
    let nearness = |(lineage, row): &(Lineage<'_>, &Row)| {
        let &(_, _, cap, _) = *row;
        (lineage.line == wanted.line, lineage.version, Reverse(cap))
    };
    older.max_by_key(nearness).map(|(_, row)| row)
}

/// The parts of an id such as `claude-opus-5-5`, `deepseek-v4-pro`, `o4-mini` or `gemini-flash-latest`.
struct Lineage<'a> {
    family: &'a str,
    /// The words after the family, such as `opus` or `flash`.
    line: Vec<&'a str>,
    version: Option<(u8, u8)>,
    is_latest: bool,
}

impl<'a> Lineage<'a> {
    fn of(id: &'a str) -> Self {
        let family_end = id.find(|c: char| c == '-' || c.is_ascii_digit()).unwrap_or(id.len());
        let (family, rest) = id.split_at(family_end);
        let mut line = Vec::new();
        let mut numbers = Vec::new();
        let mut is_latest = false;
        for word in rest.split(['-', '.']).filter(|word| !word.is_empty()) {
            match word.strip_prefix('v').unwrap_or(word).parse::<u32>() {
                // A larger number is a date, such as Mistral's 2512.
                Ok(number) => numbers.extend(u8::try_from(number)),
                Err(_) if word == "latest" => is_latest = true,
                Err(_) => line.push(word),
            }
        }
        let version = numbers.first().map(|&major| (major, numbers.get(1).copied().unwrap_or(0)));
        Self { family, line, version, is_latest }
    }

    /// Whether this may be a successor of `other`. Without two versions to compare, the line must tell.
    fn follows(&self, other: &Self) -> bool {
        let is_no_older = match (self.version, other.version) {
            (Some(own), Some(others)) => own >= others,
            (None, Some(_)) if self.is_latest => true,
            _ => self.line == other.line,
        };
        // A chat model's limits are far below its family's.
        let is_like_it = self.line.contains(&"chat") || !other.line.contains(&"chat");
        self.family == other.family && is_no_older && is_like_it
    }
}

/// Routers write `4.5` where Anthropic writes `4-5`.
fn is_same(known: &str, id: &str) -> bool {
    known.len() == id.len() && known.bytes().zip(id.bytes()).all(|(a, b)| a == b || (a, b) == (b'-', b'.'))
}

/// The id without the date at its end, if it has one.
fn undated(id: &str) -> Option<&str> {
    ["-20######", "@20######", "-20##-##-##"].iter().find_map(|shape| {
        let (name, date) = id.split_at_checked(id.len().checked_sub(shape.len())?)?;
        let fits = |(byte, wanted): (u8, u8)| if wanted == b'#' { byte.is_ascii_digit() } else { byte == wanted };
        date.bytes().zip(shape.bytes()).all(fits).then_some(name)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn input_price(model: &str) -> Option<f64> {
        ModelInfo::bundled(model).price.map(|price| price.input.into())
    }

    #[test]
    fn a_model_is_found_with_its_vendor_or_date() {
        for id in ["claude-sonnet-4-5", "claude-sonnet-4-5-20250929", "anthropic/claude-sonnet-4.5"] {
            assert_eq!(input_price(id), Some(3.0), "{id}");
        }
        assert_eq!(input_price("openai/gpt-4o-2024-08-06"), Some(2.5));
        assert_eq!(input_price("gpt-4o-2024-05-13"), Some(5.0));
    }

    #[test]
    fn bedrock_charges_more_in_one_region_and_a_search_has_its_fee() {
        assert_eq!(input_price("anthropic.claude-sonnet-4-5"), Some(3.3));
        assert_eq!(input_price("global.anthropic.claude-sonnet-4-5"), Some(3.0));
        let fee = |id| ModelInfo::bundled(id).price.and_then(|price| price.search).map(f64::from);
        assert_eq!(["claude-sonnet-5-5", "gpt-6.1-sol", "gemini-3.8-flash"].map(fee), [0.01, 0.01, 0.014].map(Some));
    }

    #[test]
    fn a_new_model_has_the_limits_of_its_family_and_no_price() {
        let pairs = [
            ("claude-haiku-4-9-20270301", "claude-haiku-4-5"),
            ("anthropic/claude-opus-9.1", "claude-opus-5-5"),
            ("gemini-9-flash", "gemini-3.8-flash"),
            ("gpt-9-newname", "gpt-6.3-astra"),
            ("o5", "o3"),
            ("o5-mini", "o4-mini"),
            ("gemini-flash-latest", "gemini-3.8-flash"),
            ("grok-4.7-latest", "grok-4.7"),
            ("gpt-4o-latest", "gpt-4o"),
            ("gpt-5-newname", "gpt-5"),
            ("gpt-7-chat-latest", "gpt-5.3-chat-latest"),
        ];
        for (new, old) in pairs {
            assert_eq!(ModelInfo::bundled(new), ModelInfo { price: None, ..ModelInfo::bundled(old) }, "{new}");
        }
    }

    #[test]
    fn a_new_model_at_its_own_vendor_has_the_limits_of_its_family_there() {
        let cases = [
            ("deepseek", "deepseek-v5", Some(393_216)),
            ("deepseek", "deepseek-v4.1-pro", Some(393_216)),
            ("deepseek", "deepseek-chat", None),
            ("mistral", "mistral-large-5", Some(65_536)),
            ("mistral", "mistral-medium-2701", Some(65_536)),
            ("mistral", "devstral-2701", Some(64_000)),
            ("mistral", "codestral-latest", Some(32_000)),
            ("openai", "gpt-5-chat-latest", Some(16_384)),
            ("local", "deepseek-v5", None),
        ];
        for (provider, model, cap) in cases {
            assert_eq!(ModelInfo::bundled_at(provider, model).max_output_tokens.map(u64::from), cap, "{model}");
        }
    }

    #[test]
    fn an_older_model_or_another_vendors_is_unknown() {
        let ids = [
            "gpt-4",
            "gpt-oss-120b",
            "claude-3-haiku",
            "someone/gpt-5",
            "groq/openai/gpt-oss-120b",
            "o1-\u{e9}2345678",
        ];
        for id in ids.into_iter().chain([""]) {
            assert_eq!(ModelInfo::bundled(id), ModelInfo::default(), "{id}");
        }
    }
}
