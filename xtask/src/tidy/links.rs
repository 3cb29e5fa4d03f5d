//! A relative link in Markdown leads to a file, and to a heading in it if it names one.

use std::{fs, path::Path};

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

pub(super) fn check(file: &Path, text: &str) -> Vec<String> {
    let links = parse(text).filter_map(|event| match event {
        Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => Some(dest_url),
        _ => None,
    });
    let broken = links.filter(|link| !link.contains([':', '@']) && !resolves(file, link));
    broken.map(|link| format!("the link to {link} leads nowhere")).collect()
}

fn resolves(from: &Path, link: &str) -> bool {
    let (path, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = if path.is_empty() { from.to_owned() } else { from.with_file_name(path) };
    if anchor.is_empty() || target.extension().is_none_or(|extension| extension != "md") {
        return target.exists();
    }
    fs::read_to_string(target).is_ok_and(|text| anchors(&text).iter().any(|known| known == anchor))
}

/// The names that GitHub gives to a page's headings.
fn anchors(text: &str) -> Vec<String> {
    let (mut anchors, mut heading) = (Vec::new(), String::new());
    for event in parse(text) {
        match event {
            Event::Start(Tag::Heading { .. }) => heading.clear(),
            Event::Text(words) | Event::Code(words) => heading.push_str(&words),
            Event::End(TagEnd::Heading(_)) => {
                heading.retain(|c| c.is_alphanumeric() || " -_".contains(c));
                anchors.push(heading.to_lowercase().replace(' ', "-"));
            }
            _ => {}
        }
    }
    anchors
}

fn parse(text: &str) -> Parser<'_> {
    Parser::new_ext(text, Options::ENABLE_TABLES)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn broken(text: &str) -> Vec<String> {
        let root = tempfile::tempdir().unwrap();
        let page = root.path().join("docs/page.md");
        fs::create_dir(root.path().join("docs")).unwrap();
        fs::write(root.path().join("README.md"), "# The `agent` command, in full\n").unwrap();
        fs::write(&page, text).unwrap();
        check(&page, text)
    }

    #[test]
    fn links_that_resolve_or_leave_the_project_pass() {
        let text = "# Top\n[a](../README.md#the-agent-command-in-full) [b](#top) [c](..) [d](https://example.com/x)";
        assert_eq!(broken(text), [""; 0]);
    }

    #[test]
    fn a_missing_file_image_or_heading_is_named() {
        let expected = ["README.md", "x.png", "../README.md#top"].map(|it| format!("the link to {it} leads nowhere"));
        assert_eq!(broken("[a](README.md) ![b](x.png) [c]\n\n[c]: ../README.md#top"), expected);
    }

    #[test]
    fn code_holds_no_links() {
        assert_eq!(broken("`[a](x)`\n```\n[b](y)\n```"), [""; 0]);
    }
}
