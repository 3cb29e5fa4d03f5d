//! Says how the `old` text of an edit differs from the place in the file that is most like it.

use bstr::ByteSlice;

use super::{lines::without_numbers, visible};

/// How many of the first words of `old` are tried as the start of a match.
const MAX_STARTS: usize = 8;
/// A match of this many bytes is no accident, and neither is one of a third of `old`.
const TELLING_BYTES: usize = 24;
/// How many characters of `old` a hint quotes.
const QUOTED: usize = 30;

/// A part of `old` that the file has.
struct Overlap {
    in_old: usize,
    in_file: usize,
    length: usize,
}

/// Where `old` and the file part, next to a piece of text that both have.
struct Difference<'a> {
    /// On which side of `quoted` they differ.
    side: &'static str,
    quoted: &'a str,
    in_old: Option<char>,
    in_file: Option<char>,
    /// The offset in the file.
    at: usize,
}

/// What to tell a model whose `old` is not in `file`. It shows one character of the file at most, since an agent may
/// have the right to edit a file and not to read it.
pub(super) fn hint(file: &[u8], old: &str) -> String {
    let file = file.replace("\r\n", "\n");
    let old = old.replace("\r\n", "\n");
    if without_numbers(&old).is_some_and(|plain| file.contains_str(plain)) {
        return "leave the line numbers and their tabs out of `old` and `new`; they are not in the file".into();
    }
    let is_telling = |overlap: &Overlap| overlap.length >= TELLING_BYTES.min(old.len().div_ceil(3)).max(2);
    let Some(overlap) = longest_overlap(&file, &old).filter(is_telling) else {
        return "read the file and copy the text exactly".into();
    };
    let reaches_the_end = overlap.in_old + overlap.length >= old.len();
    let Difference { side, quoted, in_old, in_file, at } = if reaches_the_end {
        difference_before(&overlap, &file, &old)
    } else {
        difference_after(&overlap, &file, &old)
    };
    let show = |found: Option<char>| found.map_or("nothing".into(), |it| visible(&it.to_string()));
    let line = file[..at].find_iter("\n").count() + 1;
    format!(
        "it nearly matches at line {line}, but {side} {} the file has {} where `old` has {}",
        visible(quoted),
        show(in_file),
        show(in_old)
    )
}

/// The first character after the overlap.
fn difference_after<'a>(overlap: &Overlap, file: &[u8], old: &'a str) -> Difference<'a> {
    let (matched, rest) = old[overlap.in_old..].split_at(overlap.length);
    let quote_start = matched.char_indices().rev().take(QUOTED).last().map_or(0, |(at, _)| at);
    let at = overlap.in_file + overlap.length;
    Difference {
        side: "after",
        quoted: &matched[quote_start..],
        in_old: rest.chars().next(),
        in_file: file[at..].chars().next(),
        at,
    }
}

/// The last character that differs before an overlap which reaches the end of `old`.
fn difference_before<'a>(overlap: &Overlap, file: &[u8], old: &'a str) -> Difference<'a> {
    let backwards = old.as_bytes()[..overlap.in_old].iter().rev().zip(file[..overlap.in_file].iter().rev());
    let also_matching = backwards.take_while(|(a, b)| a == b).count();
    let start = old.ceil_char_boundary(overlap.in_old - also_matching);
    let (head, matched) = old.split_at(start);
    let quote_end = matched.char_indices().nth(QUOTED).map_or(matched.len(), |(at, _)| at);
    let at = overlap.in_file - (overlap.in_old - start);
    Difference {
        side: "before",
        quoted: &matched[..quote_end],
        in_old: head.chars().next_back(),
        in_file: file[..at].chars().next_back(),
        at,
    }
}

/// The longest match that begins where `old` or one of its first words does.
fn longest_overlap(file: &[u8], old: &str) -> Option<Overlap> {
    let is_start =
        |&(at, c): &(usize, char)| at == 0 || (c.is_alphanumeric() && !old[..at].ends_with(char::is_alphanumeric));
    let starts = old.char_indices().filter(is_start).map(|(at, _)| at).take(MAX_STARTS);
    let overlaps = starts.filter_map(|in_old| {
        let text = &old[in_old..];
        let ends: Vec<_> = text.char_indices().map(|(at, c)| at + c.len_utf8()).collect();
        // If the file has a start of `text`, it has every shorter one, so a binary search finds the longest.
        let found = ends.partition_point(|&end| file.contains_str(&text[..end]));
        let length = *ends.get(found.checked_sub(1)?)?;
        Some(Overlap { in_old, in_file: file.find(&text[..length])?, length })
    });
    overlaps.min_by_key(|overlap| std::cmp::Reverse(overlap.length))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[track_caller]
    fn check(file: &str, old: &str, expected: &str) {
        let hint = hint(file.as_bytes(), old);
        assert!(hint.contains(expected), "{hint}");
    }

    #[test]
    fn the_line_and_the_character_that_differ_are_named() {
        let space = r#"line 2, but after "limit is 10" the file has "\u00a0" where `old` has " ""#;
        check("A\nThe limit is 10\u{a0}MB.\n", "limit is 10 MB.", space);
        check(
            "if a:\r\n\treturn value\r\n",
            "    return value\n",
            r#"line 2, but before "return value\n" the file has "\t""#,
        );
        check("say “hello there”", "\"hello there\"", r#"the file has "\u201d" where `old` has "\"""#);
        check("let count = 1;", "let count = 1;\n", "the file has nothing");
    }

    #[test]
    fn copied_line_numbers_are_recognised() {
        check("one\r\ntwo\r\n", "1\tone\n2\ttwo", "line numbers");
        check("one\ntwo\n", "ne\n2\ttwo\n", "line numbers");
    }

    #[test]
    fn text_that_is_nowhere_gets_no_false_lead() {
        check("The limit is 10 MB.\n", "a wholly other sentence is here", "read the file");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 2000, ..Default::default() })]

        #[test]
        fn a_hint_never_names_the_same_character_twice(file in "[aéè©\n ]{0,12}", old in "[aéè©\n ]{1,8}") {
            let hint = hint(file.as_bytes(), &old);
            let both = hint.split_once("the file has ").and_then(|(_, rest)| rest.split_once(" where `old` has "));
            prop_assert!(file.contains(&old) || both.is_none_or(|(theirs, ours)| theirs != ours), "{hint}");
        }
    }
}
