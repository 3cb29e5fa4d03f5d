//! Lays the live tree out in rows that fit the terminal.

use std::{collections::BTreeSet, time::Duration};

use anstyle::Style;
use depute::{Status, subagent::Spending, text};
use unicode_truncate::{Alignment, UnicodeTruncateStr};
use unicode_width::UnicodeWidthStr;

use super::tree::{Node, State, Tree};
use crate::{
    format::{self, compact, plural},
    output::one_line,
    screen::Size,
    style::{BAD, BOLD, BUSY, DIM, GOOD, Paint, WARNING},
};

const SPINNER: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];
// The columns of a row, from left to right.
const NAME: usize = 0;
const ID: usize = 1;
const STATE: usize = 2;
const DETAIL: usize = 3;
const STEPS: usize = 4;
const TOKENS: usize = 5;
const COST: usize = 6;
/// The order in which the columns get room.
const PRIORITY: [usize; 7] = [NAME, STATE, TOKENS, COST, STEPS, ID, DETAIL];
/// The room that is kept for the detail before the id gets any.
const DETAIL_COLUMNS: usize = 20;
const GAP: &str = "  ";

/// The time, the spending and the count of sub-agents in each state.
pub(super) fn headline(tree: &Tree, elapsed: Duration, columns: usize, paint: Paint) -> String {
    let spent: Spending = tree.agents.values().map(Node::spending).sum();
    let spinner = SPINNER[(elapsed.as_millis() / 100) as usize % SPINNER.len()];
    let parts = [
        Some(format!("  {spinner} {}", format::duration(elapsed))),
        spent.known_usage().map(|usage| format!("{} tokens", compact(usage.total()))),
        text::cost(&spent).filter(|_| spent != Spending::ZERO),
        Some(count_by_state(tree.workers())).filter(|counts| !counts.is_empty()),
        (tree.refusals > 0).then(|| format!("{} refused", tree.refusals)),
        (tree.failed_attempts > 0).then(|| plural(tree.failed_attempts, "failed attempt")),
    ];
    paint.with(BOLD, &fit(&parts.into_iter().flatten().collect::<Vec<_>>().join(" · "), columns))
}

/// A row for each agent; or, if they are too many, for those that matter most, and one that counts the rest.
pub(super) fn rows(tree: &Tree, size: Size, paint: Paint) -> Vec<String> {
    let parents = tree.parents();
    let room = if parents.len() > size.rows { size.rows.saturating_sub(1) } else { size.rows };
    let shown = Vec::from_iter(choose(tree, &parents, room));
    // An agent is its place in the tree, and the outline wants places among those that are shown.
    let place = |agent: usize| shown.binary_search(&agent).ok();
    let shown_parents: Vec<_> = shown.iter().map(|&agent| parents[agent].and_then(place)).collect();
    let outline = format::outline(&shown_parents);
    let table: Vec<_> = outline.iter().map(|(row, branch)| cells(tree, shown[*row], branch)).collect();
    let widths = widths(&table, size.columns);
    let mut rows: Vec<_> = table.iter().map(|cells| row(cells, widths, paint)).collect();
    if shown.len() < parents.len() && size.rows > 0 {
        let hidden = tree.agents.values().enumerate().filter(|(agent, _)| place(*agent).is_none());
        let rest = format!("… and {}", count_by_state(hidden.map(|(_, node)| node)));
        rows.push(paint.with(DIM, &fit(&rest, size.columns)));
    }
    rows
}

/// At most `room` agents, each with all its ancestors.
fn choose(tree: &Tree, parents: &[Option<usize>], room: usize) -> BTreeSet<usize> {
    let mut candidates = Vec::from_iter(0..parents.len());
    candidates.sort_by_key(|&agent| tree.agents[agent].state.rank());
    let mut chosen = BTreeSet::new();
    for agent in candidates.into_iter().take(room) {
        let lineage = std::iter::successors(Some(agent), |&agent| parents[agent]);
        let missing: Vec<_> = lineage.take_while(|agent| !chosen.contains(agent)).collect();
        if chosen.len() + missing.len() <= room {
            chosen.extend(missing);
        }
    }
    chosen
}

/// Such as `3 working, 120 queued`.
fn count_by_state<'a>(nodes: impl Iterator<Item = &'a Node>) -> String {
    let mut counts: Vec<(State, usize)> = Vec::new();
    for node in nodes {
        match counts.iter_mut().find(|(state, _)| *state == node.state) {
            Some((_, count)) => *count += 1,
            None => counts.push((node.state, 1)),
        }
    }
    counts.sort_by_key(|(state, _)| state.rank());
    counts.iter().map(|(state, count)| format!("{count} {}", state.name())).collect::<Vec<_>>().join(", ")
}

type Cells = [(String, Style); 7];

fn cells(tree: &Tree, agent: usize, branch: &str) -> Cells {
    let id = tree.agents.keys()[agent];
    let node = &tree.agents[agent];
    let style = match node.state {
        State::Asking | State::Retrying | State::Throttled | State::Stopped(Status::AwaitingApproval) => WARNING,
        State::Working | State::Checking => BUSY,
        State::Waiting | State::Queued | State::Lost => DIM,
        State::Stopped(Status::Completed) => GOOD,
        State::Stopped(_) => BAD,
    };
    let spent = node.spending();
    let if_begun = |text: String| if spent == Spending::ZERO { String::new() } else { text };
    [
        (format!("{branch}{}", one_line(&node.name, 28)), Style::new()),
        (format!("{id:.8}"), DIM),
        (format!("{:9}", node.state.name()), style),
        (node.detail(), Style::new()),
        (if_begun(plural(node.steps(), "step")), DIM),
        (if_begun(spent.known_usage().map(|usage| format!("{} tok", compact(usage.total()))).unwrap_or_default()), DIM),
        (if_begun(format::short_cost(&spent).unwrap_or_default()), DIM),
    ]
}

/// Each column's width. One that does not fit gets none, but for the name and the detail, which are cut.
fn widths(table: &[Cells], columns: usize) -> [usize; 7] {
    let mut widths = [0; 7];
    // Each column is charged for a gap, and the last has none.
    let mut left = columns + GAP.len();
    for column in PRIORITY {
        let wanted = table.iter().map(|cells| cells[column].0.width()).max().unwrap_or(0);
        let room = left.saturating_sub(GAP.len());
        widths[column] = match column {
            NAME => wanted.min(columns / 2),
            ID if wanted + GAP.len() + DETAIL_COLUMNS > room => 0,
            DETAIL if room >= DETAIL_COLUMNS / 2 => room.min(4 * DETAIL_COLUMNS),
            _ if column != DETAIL && wanted <= room => wanted,
            _ => 0,
        };
        if widths[column] > 0 {
            left -= widths[column] + GAP.len();
        }
    }
    widths
}

fn row(cells: &Cells, widths: [usize; 7], paint: Paint) -> String {
    let visible = cells.iter().zip(widths).enumerate().filter(|(_, (_, width))| *width > 0);
    let painted = visible.map(|(column, ((text, style), width))| {
        let alignment = if column > DETAIL { Alignment::Right } else { Alignment::Left };
        paint.with(*style, &fit(text, width).unicode_pad(width, alignment, true))
    });
    painted.collect::<Vec<_>>().join(GAP)
}

/// `text`, cut to `columns` of the terminal.
fn fit(text: &str, columns: usize) -> String {
    match columns {
        _ if text.width() <= columns => text.to_owned(),
        0 => String::new(),
        _ => format!("{}…", text.unicode_truncate(columns - 1).0),
    }
}

#[cfg(test)]
mod tests {
    use depute::{AgentId, DelegateRecord};

    use super::*;

    /// 2,000 completed workers, of which the last has a child that is still working.
    fn crowd() -> Tree {
        let record = |name: &str| DelegateRecord::queued(AgentId::random(), name.into());
        let mut records: Vec<_> = (0..2000).map(|_| record("審査員\x1b[2J")).collect();
        records.iter_mut().for_each(|it| it.status = Status::Completed);
        let mut child = record("child");
        (child.parent, child.depth, child.status) = (Some(records[1999].id), 2, Status::Running);
        child.error = Some("長い\n".repeat(100));
        records.push(child);
        Tree::new(records)
    }

    #[test]
    fn in_a_crowd_the_busy_are_shown_under_their_parents_and_the_rest_are_counted() {
        let rows = rows(&crowd(), Size { columns: 24, rows: 3 }, Paint::Plain);
        assert_eq!(rows, ["審査員\u{fffd}[2J  completed", "└ child     working  ", "… and 1999 completed"]);
    }

    #[test]
    fn a_frame_fits_any_terminal_and_holds_no_control_character() {
        let tree = crowd();
        for size in (0..130).flat_map(|columns| [0, 1, 2, 9].map(|rows| Size { columns, rows })) {
            let mut rows = rows(&tree, size, Paint::Plain);
            assert!(rows.len() <= size.rows, "{size:?}");
            rows.push(headline(&tree, Duration::ZERO, size.columns, Paint::Plain));
            assert!(rows.iter().all(|row| row.width() <= size.columns && !row.contains(char::is_control)), "{size:?}");
        }
    }
}
