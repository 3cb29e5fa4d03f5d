//! An answer as the validator sees it: plain JSON, each look at which is charged to the thread's meter.

use std::{borrow::Cow, iter, slice};

use jsonschema::{
    JsonType,
    json::{self, Array, Json, Node, NodeIdentity, Object, SerdeJson},
};
use serde_json::{Map, Number, Value, map};

use super::meter::{charge_fault, charge_steps};

/// Reading this much text counts as one step.
const BYTES_IN_A_STEP: usize = 64;

pub(super) struct MeteredJson;

/// A value, an object's members or an array's elements.
#[derive(Clone)]
pub(super) struct Metered<T>(pub(super) T);

impl<T: Copy> Metered<T> {
    fn look(&self) -> T {
        charge_steps(1);
        self.0
    }
}

/// The steps that it takes to read all of `value`.
fn steps_to_read(value: &Value) -> usize {
    let member = |(name, value): (&String, &Value)| name.len() / BYTES_IN_A_STEP + steps_to_read(value);
    1 + match value {
        Value::String(text) => text.len() / BYTES_IN_A_STEP,
        Value::Array(elements) => elements.iter().map(steps_to_read).sum(),
        Value::Object(members) => members.iter().map(member).sum(),
        Value::Null | Value::Bool(_) | Value::Number(_) => 0,
    }
}

impl Json for MeteredJson {
    type Node<'a> = Metered<&'a Value>;
    type PreparedKey = String;
    type StringBuffer = ();
    const ACYCLIC: bool = true;

    fn prepare_key(key: &str) -> String {
        key.to_owned()
    }

    fn with_string_node<T>(buffer: &mut (), text: &str, visit: impl FnOnce(Self::Node<'_>) -> T) -> T {
        SerdeJson::with_string_node(buffer, text, |value| visit(Metered(value)))
    }
}

impl<'a> Node<'a, MeteredJson> for Metered<&'a Value> {
    type Object = Metered<&'a Map<String, Value>>;
    type Array = Metered<&'a [Value]>;
    type Number = &'a Number;

    fn as_object(&self) -> Option<Self::Object> {
        self.look().as_object().map(Metered)
    }

    fn as_array(&self) -> Option<Self::Array> {
        self.look().as_array().map(|elements| Metered(elements.as_slice()))
    }

    fn as_string(&self) -> Option<Cow<'a, str>> {
        let text = self.look().as_str()?;
        charge_steps(text.len() / BYTES_IN_A_STEP);
        Some(text.into())
    }

    fn as_number(&self) -> Option<&'a Number> {
        self.look().as_number()
    }

    fn as_boolean(&self) -> Option<bool> {
        self.look().as_bool()
    }

    fn is_null(&self) -> bool {
        self.look().is_null()
    }

    fn json_type(&self) -> JsonType {
        Node::<SerdeJson>::json_type(&self.look())
    }

    fn equals_value(&self, expected: &Value) -> bool {
        charge_steps(steps_to_read(expected));
        json::cmp::equal(self.0, expected)
    }

    /// The validator asks for this whenever it describes a fault.
    fn to_value(&self) -> Cow<'a, Value> {
        charge_fault();
        Cow::Borrowed(self.look())
    }

    fn identity(&self) -> Option<NodeIdentity> {
        Node::<SerdeJson>::identity(&self.look())
    }
}

type Member<'a> = (&'a str, Metered<&'a Value>);

impl<'a> Object<'a, MeteredJson> for Metered<&'a Map<String, Value>> {
    type Node = Metered<&'a Value>;
    type MemberName = &'a str;
    type MembersIter = iter::Map<map::Iter<'a>, fn((&'a String, &'a Value)) -> Member<'a>>;

    fn len(&self) -> usize {
        self.look().len()
    }

    fn get(&self, key: &String) -> Option<Self::Node> {
        self.look().get(key).map(Metered)
    }

    fn members(&self) -> Self::MembersIter {
        self.0.iter().map(|(name, value)| {
            charge_steps(1 + name.len() / BYTES_IN_A_STEP);
            (name, Metered(value))
        })
    }
}

impl<'a> Array<'a, MeteredJson> for Metered<&'a [Value]> {
    type Node = Metered<&'a Value>;
    type ElementsIter = iter::Map<slice::Iter<'a, Value>, fn(&'a Value) -> Self::Node>;

    fn len(&self) -> usize {
        self.look().len()
    }

    fn elements(&self) -> Self::ElementsIter {
        self.0.iter().map(|element| {
            charge_steps(1);
            Metered(element)
        })
    }

    fn is_unique(&self) -> bool {
        charge_steps(self.0.iter().map(steps_to_read).sum());
        json::unique::is_unique(self.0)
    }
}
