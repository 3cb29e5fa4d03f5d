//! Fits a model's text to the encoding, byte order mark and line ends of a file. Other bytes are never touched.

use bstr::ByteSlice;

use super::near_miss;
use crate::utf16::{Utf16, transcoded};

const BOM: &str = "\u{feff}";

/// `content` with the byte order mark and the line ends of the file that it replaces, and in UTF-16 if that is.
pub(super) fn rewritten(file: &[u8], content: &str) -> Vec<u8> {
    let text = transcoded(file);
    let bom = if text.starts_with_str(BOM) && !content.starts_with(BOM) { BOM } else { "" };
    let content = format!("{bom}{}", with_line_ends(content, is_mostly_crlf(&text)));
    match Utf16::of(file) {
        Some(utf16) => utf16.encode(&content),
        None => content.into_bytes(),
    }
}

/// `file` with its one occurrence of `old` replaced, or all of them. The result is in one encoding, if the file was.
pub(super) fn edited(file: &[u8], old: &str, new: &str, all: bool) -> Result<Vec<u8>, String> {
    if let Some(utf16) = Utf16::of(file) {
        let text = utf16.decode(file);
        if utf16.encode(&text) != file {
            return Err("it is damaged UTF-16, and an edit would lose bytes".into());
        }
        return Ok(utf16.encode(&edited(text.as_bytes(), old, new, all)?.to_str_lossy()));
    }
    if file.contains(&0) {
        return Err("it is binary, or UTF-16 with no byte order mark".into());
    }
    if !new.is_ascii() && !file.is_utf8() {
        return Err("it is not UTF-8, so `new` would mix two encodings unless it is plain ASCII".into());
    }
    if old.is_empty() {
        return Err("`old` is empty; `write_file` makes a new file".into());
    }
    // A file may mix line ends, so the ones that it uses less get a second try.
    let usual = is_mostly_crlf(file);
    let (old, new) = [usual, !usual]
        .into_iter()
        .map(|crlf| (with_line_ends(old, crlf), with_line_ends(new, crlf)))
        .find(|(old, _)| file.contains_str(old))
        .ok_or_else(|| format!("`old` does not occur in it; {}", near_miss::hint(file, old)))?;
    // In Shift-JIS, GBK and Big5, a character's second byte can be an ASCII letter or a backslash.
    let may_be_second_byte = |at: usize| at > 0 && !file[at - 1].is_ascii() && old.as_bytes()[0] >= b'0';
    if !file.is_utf8() && file.find_iter(&old).any(may_be_second_byte) {
        return Err(
            "it is not UTF-8, and `old` could begin inside a character; start it at a space or a line's start".into()
        );
    }
    // Unlike a count, this also sees occurrences that overlap.
    if !all && file.find(&old) != file.rfind(&old) {
        let line_of = |at: usize| (file[..at].find_iter("\n").count() + 1).to_string();
        let lines = file.find_iter(&old).take(10).map(line_of).collect::<Vec<_>>().join(", ");
        return Err(format!("`old` occurs more than once (at line {lines}); add the lines around it, or set `all`"));
    }
    if file.find_iter(&old).count().saturating_mul(new.len()) as u64 > super::MAX_FILE_BYTES {
        return Err("the result would be larger than 64 MiB".into());
    }
    Ok(file.replace(old, new))
}

/// Fails if `text` has the character that a model is shown in place of some of the bytes of `file`.
pub(super) fn check_faithful(file: &[u8], text: &str) -> Result<(), &'static str> {
    if text.contains(char::REPLACEMENT_CHARACTER) && !transcoded(file).is_utf8() {
        return Err("it is not UTF-8, and \u{fffd} only stands for bytes that could not be shown; \
                    change the text between them with `edit_file`");
    }
    Ok(())
}

fn is_mostly_crlf(file: &[u8]) -> bool {
    2 * file.find_iter("\r\n").count() > file.find_iter("\n").count()
}

fn with_line_ends(text: &str, crlf: bool) -> String {
    if crlf { text.replace("\r\n", "\n").replace('\n', "\r\n") } else { text.into() }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn an_edit_leaves_other_line_ends_and_encodings_alone() {
        assert_eq!(edited(b"\xe9\na\r\nb\r\nc\nd\n", "a\nb", "x\ny", false).unwrap(), b"\xe9\nx\r\ny\r\nc\nd\n");
    }

    #[test]
    fn an_edit_never_mixes_encodings() {
        assert!(edited(b"Op\xe7\xf5es TODO", "TODO", "Ação", false).unwrap_err().contains("mix two encodings"));
        assert!(edited(b"a\0b\0", "a", "xy", false).unwrap_err().contains("no byte order mark"));
        assert!(edited(b"\xff\xfea\0\0\xd8", "a", "b", false).unwrap_err().contains("damaged"));
    }

    #[test]
    fn utf16_stays_utf16_in_either_byte_order() {
        for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
            let saved = |text: &str| text.encode_utf16().flat_map(to_bytes).collect::<Vec<_>>();
            let file = saved("\u{feff}one\r\ntwo\r\n");
            assert_eq!(edited(&file, "one\ntwo", "ã\n🙂", false).unwrap(), saved("\u{feff}ã\r\n🙂\r\n"));
            assert_eq!(rewritten(&file, "é\n"), saved("\u{feff}é\r\n"));
        }
    }

    #[test]
    fn the_second_byte_of_a_legacy_character_is_not_edited() {
        assert!(edited(b"\x95\x5c a\\b", "\\", "/", true).unwrap_err().contains("inside a character"));
        assert_eq!(edited(b"\x95\x5c a\\b", "a\\", "a/", true).unwrap(), b"\x95\x5c a/b");
    }

    #[test]
    fn overlapping_occurrences_are_ambiguous() {
        assert!(edited(b"aaa", "aa", "b", false).unwrap_err().contains("more than once"));
        assert!(edited(b"a\nb\na\n", "a", "b", false).unwrap_err().contains("at line 1, 3"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_windows_file_is_edited_like_a_clean_one(file in "[ab\n]{0,12}\n", old in "[ab\n]{1,3}", new in "[c\n]{0,3}") {
            let windows = |clean: &[u8]| [BOM.as_bytes(), &clean.replace("\n", "\r\n")].concat();
            let expected = edited(file.as_bytes(), &old, &new, false).map(|clean| windows(&clean));
            prop_assert_eq!(edited(&windows(file.as_bytes()), &old, &new, false), expected);
            prop_assert_eq!(rewritten(&windows(file.as_bytes()), &new), windows(new.as_bytes()));
        }
    }
}
