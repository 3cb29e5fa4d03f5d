//! Fits instruction files into a prompt of a given size.

use std::fmt::Write;

use depute_llm::sizing::fair_share;

use super::gather::Document;

const HEADING: &str = "# The project's instructions\n\
    Follow them. Where two differ, the later holds. A folder below yours may have an AGENTS.md or CLAUDE.md of its own.\n";
/// The tags around one file, and the note that it is cut.
const FRAME_BYTES: usize = 96;

/// The documents as one section of at most `max_bytes`, and the names of those that are not whole in it.
///
/// The longest are cut first, so that a long file at the top cannot crowd out the nearest one.
pub(super) fn fit(documents: &[Document], max_bytes: usize) -> (Option<String>, Vec<&str>) {
    let mut room = max_bytes.saturating_sub(HEADING.len());
    let mut shown = Vec::new();
    let mut cut = Vec::new();
    for document in documents {
        // Frames may not take so much that less than half is left for the texts.
        match room.checked_sub(FRAME_BYTES + document.name.len()) {
            Some(left) if left >= max_bytes / 2 => {
                room = left;
                shown.push(document);
            }
            _ => cut.push(document.name.as_str()),
        }
    }
    let most = fair_share(shown.iter().map(|document| document.text.len()), room);

    let mut section = HEADING.to_owned();
    for Document { name, text } in &shown {
        let _ = writeln!(section, "<file path=\"{name}\">");
        if text.len() <= most {
            section.push_str(text);
        } else {
            let start = &text[..text.floor_char_boundary(most)];
            section.push_str(start.rsplit_once('\n').map_or(start, |(whole_lines, _)| whole_lines));
            section.push_str("\n[Cut here to fit. Read the file for the rest.]");
            cut.push(name);
        }
        section.push_str("\n</file>\n");
    }
    section.pop();
    ((!shown.is_empty()).then_some(section), cut)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_section_fits_and_each_file_is_whole_or_named_as_cut(
            texts in prop::collection::vec("[aé\n]{1,900}", 0..12),
            max_bytes in 0..8000_usize,
        ) {
            let numbered = |(number, text)| Document { name: format!("{number}.md"), text };
            let documents: Vec<_> = texts.into_iter().enumerate().map(numbered).collect();
            let (section, cut) = fit(&documents, max_bytes);
            let section = section.unwrap_or_default();
            prop_assert!(section.len() <= max_bytes);
            for Document { name, text } in &documents {
                let is_whole = section.contains(&format!("\"{name}\">\n{text}\n</file>"));
                prop_assert_eq!(is_whole, !cut.contains(&name.as_str()));
            }
        }
    }
}
