//! Shows a part of a text file, with the numbers of its lines.

use std::{
    fmt::Write,
    io::{self, BufRead, BufReader, Read},
};

use bstr::ByteSlice;
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::MAX_OUTPUT_BYTES;

const EMPTY: &str = "[The file is empty.]";
const GOES_ON: &str = "\n[The file has";
const NOT_UTF8: &str = "\n[Bytes that are not UTF-8 are shown as \u{fffd}. To keep them, change only the text between \
                        them, with `edit_file`, and add only ASCII.]";

/// The part of a file that a call asks for.
#[derive(Clone, Copy)]
pub(super) struct Window {
    pub(super) first_line: usize,
    pub(super) lines: Option<usize>,
    /// How many bytes of the first line to leave out.
    pub(super) skip: u64,
}

impl Window {
    pub(super) const START: Self = Self { first_line: 1, lines: None, skip: 0 };

    /// Reads as much as may be shown of a file of `length` bytes, and says how to go on if there is more.
    pub(super) fn read(self, file: impl Read, length: u64, cancelled: &dyn Fn() -> bool) -> io::Result<String> {
        let mut file = BufReader::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file));
        let too_short = |lines| io::Error::other(format!("it has only {lines} lines"));
        for passed in 0..self.first_line - 1 {
            if file.skip_until(b'\n')? == 0 || cancelled() {
                return Err(too_short(passed));
            }
        }
        let skipped = io::copy(&mut file.by_ref().take(self.skip), &mut io::sink())?;
        let mut bytes = Vec::with_capacity(MAX_OUTPUT_BYTES.min(length as usize) + 1);
        file.take(MAX_OUTPUT_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        match self.first_line {
            _ if bytes.contains(&0) => Err(io::Error::other(format!("it is binary ({length} bytes)"))),
            _ if !bytes.is_empty() => Ok(self.page(&bytes, length)),
            _ if skipped > 0 => Err(io::Error::other("`skip` leads past its end")),
            1 => Ok(EMPTY.into()),
            line => Err(too_short(line - 1)),
        }
    }

    /// Whether a page says that the file goes on. No line of the file itself can begin with a bracket.
    pub(super) fn is_partial(page: &str) -> bool {
        page.contains(GOES_ON)
    }

    /// A page ends with a line if it can, and else with a character.
    fn page(self, bytes: &[u8], length: u64) -> String {
        let mut page = String::with_capacity(bytes.len() + bytes.len() / 8);
        let mut shown = 0;
        let mut go_on = None;
        // One look at the whole is several times quicker than one at each line.
        let as_text = str::from_utf8(bytes).ok();
        for (index, line) in bytes.lines_with_terminator().enumerate() {
            let number = self.first_line + index;
            let room = MAX_OUTPUT_BYTES.saturating_sub(page.len() + number.ilog10() as usize + 2);
            if Some(index) == self.lines || (index > 0 && line.len() > room) {
                go_on = Some(format!("offset {number}"));
                break;
            }
            let end = match line.get(..=room) {
                Some(too_much) => too_much.len() - bstr::decode_last_utf8(too_much).1,
                None => line.len(),
            };
            page += itoa::Buffer::new().format(number);
            page.push('\t');
            match as_text.and_then(|text| text.get(shown..shown + end)) {
                Some(text) => page += text,
                None => page += &line[..end].to_str_lossy(),
            }
            shown += end;
            if end < line.len() {
                go_on = Some(format!("offset {number} and skip {}", self.skip + end as u64));
                break;
            }
        }
        if as_text.is_none() && !bytes[..shown].is_utf8() {
            page += NOT_UTF8;
        }
        if let Some(go_on) = go_on {
            let _ = write!(page, "{GOES_ON} {length} bytes. For more, read it with {go_on}.]");
        }
        page
    }
}

/// `text` without the numbers that a page gives its lines, or `None` if it has none. A copy may begin within a line.
pub(super) fn without_numbers(text: &str) -> Option<String> {
    fn unnumbered(line: &str) -> Option<&str> {
        let (number, rest) = line.trim_start_matches(' ').split_once('\t')?;
        number.parse::<usize>().is_ok().then_some(rest)
    }
    let mut lines = text.split_inclusive('\n');
    let first = lines.next().map(|line| unnumbered(line).unwrap_or(line));
    let plain: String = [first].into_iter().chain(lines.map(unnumbered)).collect::<Option<_>>()?;
    (plain != text && !plain.is_empty()).then_some(plain)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_page_without_its_numbers_is_the_file(text in "[1é \t\r\n]{1,20}") {
            let page = Window::START.read(text.as_bytes(), text.len() as u64, &|| false)?;
            prop_assert_eq!(without_numbers(&page), Some(text));
        }
    }
}
