//! Writing JSON piece by piece, and reading it without copying.

use std::{borrow::Cow, fmt, ops::Deref};

use serde::{
    Deserialize, Deserializer, Serialize,
    de::{self, MapAccess, SeqAccess, Visitor, value::MapAccessDeserializer},
};
use serde_json::Value;

use crate::failure::Fault;

/// Appends JSON to a buffer. A body is cached in unfinished pieces, which no serializer would write.
pub(super) trait Out: Sized {
    /// Appends text that is JSON already: punctuation and keys, or what has been parsed before.
    fn raw(&mut self, json: &str) -> &mut Self;

    /// Appends a value, escaped.
    fn value(&mut self, value: &(impl Serialize + ?Sized)) -> &mut Self;

    /// Appends `before` and then a value.
    fn put(&mut self, before: &str, value: &(impl Serialize + ?Sized)) -> &mut Self {
        self.raw(before).value(value)
    }

    /// Appends `before` and then a value, if there is one.
    fn put_some(&mut self, before: &str, value: Option<impl Serialize>) -> &mut Self {
        match value {
            Some(value) => self.put(before, &value),
            None => self,
        }
    }

    /// Appends what `write` makes of each item, with commas between.
    fn list<T>(&mut self, items: impl IntoIterator<Item = T>, mut write: impl FnMut(&mut Self, T)) -> &mut Self {
        for (index, item) in items.into_iter().enumerate() {
            write(self.raw(if index == 0 { "" } else { "," }), item);
        }
        self
    }
}

impl Out for Vec<u8> {
    fn raw(&mut self, json: &str) -> &mut Self {
        self.extend_from_slice(json.as_bytes());
        self
    }

    fn value(&mut self, value: &(impl Serialize + ?Sized)) -> &mut Self {
        // Strings, numbers and JSON values always serialize.
        let written = jiter::serde::write_to_vec(self, value);
        debug_assert!(written.is_ok());
        self
    }
}

/// Parses one event.
pub(super) fn parse<'a, T: Deserialize<'a>>(data: &'a [u8]) -> Result<T, Fault> {
    jiter::serde::from_slice(data).map_err(malformed)
}

#[cold]
pub(super) fn malformed(error: impl fmt::Display) -> Fault {
    Fault::Broken(format!("an event is malformed: {error}"))
}

/// A string that is borrowed from the event unless it holds an escape.
///
/// Servers are loose with strings, so null is empty, a list of parts is their text, and an object is its JSON.
#[derive(Default)]
pub(super) struct Text<'a>(Cow<'a, str>);

impl Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Text<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TextVisitor).map(Self)
    }
}

struct TextVisitor;

impl<'de> Visitor<'de> for TextVisitor {
    type Value = Cow<'de, str>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_borrowed_str<E: de::Error>(self, text: &'de str) -> Result<Self::Value, E> {
        Ok(text.into())
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
        Ok(text.to_owned().into())
    }

    fn visit_unit<E: de::Error>(self) -> Result<Self::Value, E> {
        Ok("".into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut parts: A) -> Result<Self::Value, A::Error> {
        let mut text = String::new();
        while let Some(part) = parts.next_element::<Value>()? {
            text.push_str(str_at(&part, "text"));
        }
        Ok(text.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
        Ok(Value::deserialize(MapAccessDeserializer::new(map))?.to_string().into())
    }
}

/// An object's string field, or the empty string.
pub(super) fn str_at<'a>(object: &'a Value, key: &str) -> &'a str {
    object[key].as_str().unwrap_or_default()
}

/// The items of an object's list field, if it has one.
pub(super) fn items_at<'a>(object: &'a Value, key: &str) -> &'a [Value] {
    object[key].as_array().map_or(&[], Vec::as_slice)
}

/// Appends to an object's string field, which is made if it is missing.
pub(super) fn append_at(object: &mut serde_json::Map<String, Value>, key: &str, more: &str) {
    match object.get_mut(key) {
        Some(Value::String(text)) => text.push_str(more),
        _ => {
            object.insert(key.into(), more.into());
        }
    }
}
