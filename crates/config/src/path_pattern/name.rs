//! The part of a path pattern between two slashes, matched against one file's or folder's name.

use std::{iter::Peekable, str::Chars};

/// The sets that may stand inside brackets, as in `[[:digit:]]`.
const NAMED_SETS: &[(&str, &str)] = &[
    ("alnum", "a-zA-Z0-9"),
    ("alpha", "a-zA-Z"),
    ("blank", " \t"),
    ("digit", "0-9"),
    ("lower", "a-z"),
    ("space", " \t\r\n"),
    ("upper", "A-Z"),
    ("xdigit", "0-9a-fA-F"),
];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum NamePattern {
    Exact(String),
    Wild { glob: glob::Pattern, has_literal: bool },
}

impl NamePattern {
    /// Reads .gitignore's syntax. The error completes a sentence about the whole pattern.
    pub(super) fn parse(text: &str) -> Result<Self, &'static str> {
        let mut literal = String::new();
        // The `glob` crate has no backslash, spells negation only with `!`, and refuses `**` inside a name.
        let mut glob = String::new();
        let mut is_wild = false;
        let mut chars = text.chars().peekable();
        while let Some(c) = chars.next() {
            is_wild |= matches!(c, '*' | '?' | '[');
            match c {
                '*' if glob.ends_with('*') => {}
                '*' | '?' => glob.push(c),
                '[' => glob.push_str(&read_set(&mut chars)?),
                _ => {
                    let c = if c == '\\' { chars.next().ok_or("has a `\\` that escapes nothing")? } else { c };
                    literal.push(c);
                    glob.push_str(&glob::Pattern::escape(&c.to_string()));
                }
            }
        }
        if !is_wild {
            return Ok(Self::Exact(literal));
        }
        let glob = glob::Pattern::new(&glob).map_err(|_| "has a set in brackets that cannot be read")?;
        Ok(Self::Wild { glob, has_literal: !literal.is_empty() })
    }

    pub(super) fn matches(&self, name: &str) -> bool {
        match self {
            Self::Exact(exact) => exact == name,
            Self::Wild { glob, .. } => glob.matches(name),
        }
    }

    pub(super) fn has_literal(&self) -> bool {
        matches!(self, Self::Exact(_) | Self::Wild { has_literal: true, .. })
    }

    pub(super) fn matches_every_name(&self) -> bool {
        matches!(self, Self::Wild { glob, .. } if glob.as_str() == "*")
    }
}

/// Reads a set from after its `[`, and gives it in the `glob` crate's syntax.
fn read_set(chars: &mut Peekable<Chars<'_>>) -> Result<String, &'static str> {
    const UNCLOSED: &str = "has a `[` that is not closed; write `\\[` for the character itself";
    let mut set = String::from("[");
    if chars.next_if(|c| matches!(c, '!' | '^')).is_some() {
        set.push('!');
    }
    // A `]` that comes first is a member.
    set.extend(chars.next_if_eq(&']'));
    loop {
        match chars.next().ok_or(UNCLOSED)? {
            ']' => return Ok(set + "]"),
            '\\' => match chars.next().ok_or(UNCLOSED)? {
                ']' | '-' | '!' => return Err("escapes `]`, `-` or `!` in a set; put `]` first and the others last"),
                escaped => set.push(escaped),
            },
            '[' if chars.peek() == Some(&':') => {
                let name: String = chars.by_ref().take_while(|&c| c != ']').collect();
                let known = NAMED_SETS.iter().find(|(known, _)| name == format!(":{known}:"));
                set.push_str(known.ok_or("has an unknown `[:set:]`; list its characters instead")?.1);
            }
            member => set.push(member),
        }
    }
}
