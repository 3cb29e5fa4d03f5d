//! Cuts a result to a page that the client shows its model whole. Clients cut or drop a longer one without saying how
//! to get the rest.

use serde_json::{Map, Value};

/// Gemini CLI cuts at 40,000 characters, and Claude Code and opencode at about 50,000.
const USUAL_BYTES: usize = 32_000;
/// Codex cuts at 10,000 bytes or 10,000 tokens, by its model, which a server is not told.
const CODEX_BYTES: usize = 9_000;
/// Room for the fields or the note that say where the next page starts.
const POINTER_BYTES: usize = 200;

/// The most that one result may take, counted as a JSON string, since a client may measure it after escaping it.
#[derive(Clone, Copy)]
pub(crate) struct Page(usize);

impl Page {
    /// The page that the client of this name shows whole.
    pub(crate) fn of(client: &str) -> Self {
        Self(if client.starts_with("codex") { CODEX_BYTES } else { USUAL_BYTES })
    }

    /// The first page of a call's answer. If that is an agent's record, its `result` starts at byte `offset`.
    pub(crate) fn cut(self, answer: &str, offset: usize) -> String {
        if self.fits(answer) {
            return answer.to_owned();
        }
        match serde_json::from_str::<Map<_, _>>(answer) {
            Ok(record) if record.contains_key("result") => self.cut_record(record.into(), offset),
            _ => format!("{}\n[The rest is left out.]", self.head(answer, str::to_owned)),
        }
    }

    /// The whole lines of the list of agents that fit, from the one that holds byte `offset`.
    pub(crate) fn cut_list(self, list: &str, offset: usize) -> String {
        let start = list[..list.floor_char_boundary(offset)].rfind('\n').map_or(0, |newline| newline + 1);
        let rest = &list[start..];
        if self.fits(rest) {
            return rest.to_owned();
        }
        let head = self.head(rest, str::to_owned);
        let lines = head.rfind('\n').map_or(head, |newline| &head[..=newline]);
        format!("{lines}[For the rest, use the action `list` with the `offset` {}.]", start + lines.len())
    }

    /// Cuts an agent's record within its fields, so that it stays JSON and says where its `result` goes on.
    fn cut_record(self, mut record: Value, offset: usize) -> String {
        let whole = record["result"].take();
        let result = whole.as_str().unwrap_or_default();
        // At least half of the page is kept for the result.
        while escaped_len(&record.to_string()) > self.0 / 2 {
            if !halve_a_detail(&mut record) {
                break;
            }
        }
        let with_result = |text: &str| {
            let mut page = record.clone();
            page["result"] = text.into();
            page
        };
        let head = self.head(result, |text| with_result(text).to_string());
        let mut page = with_result(head);
        if head.len() < result.len() {
            page["truncated"] = true.into();
            page["next_offset"] = (offset + head.len()).into();
        }
        page.to_string()
    }

    fn fits(self, text: &str) -> bool {
        escaped_len(text) <= self.0
    }

    /// The longest start of `text` that leaves room for a pointer once it is rendered.
    fn head(self, text: &str, render: impl Fn(&str) -> String) -> &str {
        // Escaping makes the rendered size uneven, but it never falls as the text grows, so a binary search finds the
        // end.
        let lengths: Vec<_> = (1..=text.len().min(self.0)).filter(|&end| text.is_char_boundary(end)).collect();
        let fitting = lengths.partition_point(|&end| escaped_len(&render(&text[..end])) + POINTER_BYTES <= self.0);
        &text[..lengths[..fitting].last().copied().unwrap_or(0)]
    }
}

fn escaped_len(text: &str) -> usize {
    Value::from(text).to_string().len()
}

/// Halves the largest of the fields that could crowd the result out, and returns whether there was one to halve.
fn halve_a_detail(record: &mut Value) -> bool {
    const DETAILS: [&str; 5] = ["/files_changed", "/known_files_changed", "/error", "/apply_error", "/check/output"];
    let size = |path: &&str| record.pointer(path).map_or(0, |detail| detail.to_string().len());
    let largest = DETAILS.into_iter().max_by_key(size).unwrap_or_default();
    match record.pointer_mut(largest) {
        Some(Value::Array(files)) if !files.is_empty() => {
            let left_out = files.split_off(files.len() / 2).len() as u64;
            record["more_files_changed"] = (record["more_files_changed"].as_u64().unwrap_or(0) + left_out).into();
        }
        // A check's verdict comes last, and an error's cause first.
        Some(Value::String(text)) if !text.is_empty() && largest == "/check/output" => {
            *text = text.split_off(text.ceil_char_boundary(text.len().div_ceil(2)));
        }
        Some(Value::String(text)) if !text.is_empty() => text.truncate(text.floor_char_boundary(text.len() / 2)),
        _ => return false,
    }
    true
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn many_changed_files_and_long_errors_leave_room_for_the_result() {
        let files = vec!["a/".repeat(60); 200];
        let check = json!({"passed": false, "output": "\u{1b}".repeat(2000) + "FAILED"});
        let record = json!({"result": "Done.", "files_changed": files, "more_files_changed": 7, "check": check});
        let page = Page::of("codex").cut(&record.to_string(), 0);
        assert!(escaped_len(&page) <= CODEX_BYTES);
        let page: Value = serde_json::from_str(&page).unwrap();
        let listed = page["files_changed"].as_array().unwrap().len();
        assert_eq!((&page["result"], &page["more_files_changed"]), (&json!("Done."), &json!(207 - listed)));
        assert!(page["check"]["output"].as_str().unwrap().ends_with("FAILED") && page["truncated"].is_null());
    }
}
