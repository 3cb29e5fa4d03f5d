//! The syntax that Claude Code's and Gemini CLI's instruction files add to Markdown: imports, comments and scopes.

use pulldown_cmark::{Event, Parser, Tag};

use crate::syntax::{markdown, same_word};

/// What may stand around an import without being a part of its path.
const OPENING: [char; 4] = ['(', '[', '*', '_'];
const CLOSING: [char; 10] = [')', ']', '*', '_', '.', ',', ';', ':', '!', '?'];

/// The text of a file such as `CLAUDE.md`, taken apart.
///
/// ```
/// use depute_definitions::InstructionText;
///
/// let parsed = InstructionText::parse("<!-- For people. -->\nFollow @docs/style.md, not `@old.md`.");
/// assert_eq!(parsed.imports, ["docs/style.md"]);
/// assert!(parsed.text.starts_with("Follow"));
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct InstructionText {
    /// What a model should read.
    pub text: String,
    /// Each `@path` outside code, in order. Many are no file: `@alice`.
    pub imports: Vec<String>,
    /// The patterns of the files to which a rule is limited. With none, it always applies.
    pub paths: Vec<String>,
}

impl InstructionText {
    /// Finds the imports, and drops the comments that stand on lines of their own.
    pub fn parse(source: &str) -> Self {
        let mut parsed = Self::default();
        // How far the source has been copied to the text, and how far it has been searched for imports.
        let mut copied = 0;
        let mut searched = 0;
        for (event, range) in Parser::new(source).into_offset_iter() {
            let is_html = matches!(event, Event::Start(Tag::HtmlBlock) | Event::InlineHtml(_));
            let is_comment = is_html && source[range.clone()].trim_start().starts_with("<!--");
            let is_code = matches!(event, Event::Code(_) | Event::Start(Tag::CodeBlock(_)));
            if !(is_comment || is_code) || range.start < searched {
                continue;
            }
            let closed_at = if is_comment { source[range.clone()].find("-->") } else { None };
            let end = closed_at.map_or(range.end, |at| range.start + at + "-->".len());
            parsed.imports.extend(imports_in(&source[searched..range.start]));
            searched = end;
            if closed_at.is_some() && matches!(event, Event::Start(_)) {
                parsed.text.push_str(&source[copied..range.start]);
                copied = end;
            }
        }
        parsed.imports.extend(imports_in(&source[searched..]));
        parsed.text.push_str(&source[copied..]);
        parsed.text = parsed.text.trim().to_owned();
        parsed
    }

    /// [Parses](Self::parse) a file of `.claude/rules`, whose header may limit it to some `paths`.
    pub fn parse_rule(source: &str) -> Self {
        let Ok(Some(parts)) = markdown::split(source) else { return Self::parse(source) };
        // Text between two rules of hyphens is no header.
        let Ok((fields, _)) = parts.fields(|_| false) else { return Self::parse(source) };
        let listed = fields.iter().filter(|field| same_word(&field.key, "paths")).map(|field| &field.node);
        let patterns = listed.flat_map(|node| node.items().unwrap_or(std::slice::from_ref(node)));
        let paths = patterns.filter_map(|node| node.text().ok()).map(str::to_owned).collect();
        Self { paths, ..Self::parse(parts.body) }
    }
}

fn imports_in(prose: &str) -> impl Iterator<Item = String> {
    let words = prose.split_whitespace().filter_map(|word| word.trim_start_matches(OPENING).strip_prefix('@'));
    let paths = words.map(|word| word.split('#').next().unwrap_or(word).trim_end_matches(CLOSING));
    paths.filter(|path| !path.is_empty()).map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn imports_are_found_in_prose_and_not_in_code_comments_or_addresses() {
        let source = "See @README and **@docs/my_style_.md**, or (@../up.md#part).\n\nMail me@example.com, `@span`.\n\n\
                      ```\n@fenced\n```\n\n    @indented\n\n<!-- @hidden --> @after\n\n- @listed.md <!-- @inline -->\n";
        let parsed = InstructionText::parse(source);
        assert_eq!(parsed.imports, ["README", "docs/my_style_.md", "../up.md", "after", "listed.md"]);
        assert!(!parsed.text.contains("@hidden") && parsed.text.contains("@after"));
    }

    #[test]
    fn a_comment_that_is_in_code_or_never_closed_stays() {
        for source in ["```\n<!-- kept -->\n```", "<!-- open\n\nThe rest."] {
            assert_eq!(InstructionText::parse(source).text, source);
        }
    }

    #[test]
    fn a_rule_gives_its_paths_however_they_are_written() {
        let paths = |header: &str| InstructionText::parse_rule(&format!("---\n{header}\n---\nRule.")).paths;
        assert_eq!(paths("paths:\n  - \"src/**/*.{ts,tsx}\"\n  - lib/**"), ["src/**/*.{ts,tsx}", "lib/**"]);
        assert_eq!(paths("paths: **/*.rs"), ["**/*.rs"]);
        assert!(paths("description: Always.").is_empty());
        assert_eq!(InstructionText::parse_rule("---\npaths: a\n---\nRule.").text, "Rule.");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_markdown_only_ever_loses_comments(source in "(<!--|-->|```|`|@a|é| |\n|- |> |---){0,24}") {
            let parsed = InstructionText::parse(&source);
            prop_assert!(source.contains("<!--") || parsed.text == source.trim());
            let is_written = |path: &String| source.contains(&format!("@{path}"));
            prop_assert!(parsed.imports.iter().all(is_written));
            prop_assert!(InstructionText::parse_rule(&source).text.len() <= source.len());
        }
    }
}
