//! `depute usage`: what the runs of this journal have spent.

use depute::{
    Split, UsageQuery, UsageRow,
    config::{Allowance, Day, Period, TokenLimit, Usd},
    subagent::Spending,
    text,
};

use crate::{
    args::{Global, UsageArgs},
    exit::{Exit, Failure},
    output::{self, one_line, tell},
    setup,
};

/// The most of a tenant, a label or a model that the table shows.
const NAME_CHARS: usize = 60;

pub(crate) async fn run(global: &Global, arguments: UsageArgs) -> Result<Exit, Failure> {
    let host = setup::idle_host(global)?;
    let since = arguments.since.unwrap_or_else(|| first_day_by_default(&arguments));
    let rows = host.usage(&query_of(&arguments, since, &global.model)?).await?;
    if global.json {
        output::json(&rows)?;
        return Ok(Exit::Completed);
    }
    if rows.is_empty() {
        tell(format_args!("nothing that matches was spent since {since}"));
    } else {
        output::print(&table(&rows, &arguments.by, since));
    }
    if let Some(allowance) = host.settings().allowance {
        let spent =
            host.usage(&UsageQuery::default().since(allowance.per.start(Day::today())).by(Split::Model)).await?;
        tell(allowance_line(allowance, &spent));
    }
    Ok(Exit::Completed)
}

/// The start of this month, or of the last one that `--until` leaves.
fn first_day_by_default(arguments: &UsageArgs) -> Day {
    let last = arguments.until.map_or_else(Day::today, |end| Day::from_number(end.number().saturating_sub(1)));
    Period::Month.start(last)
}

fn query_of(arguments: &UsageArgs, since: Day, models: &[String]) -> Result<UsageQuery, Failure> {
    if arguments.until.is_some_and(|end| end <= since) {
        return Err(Failure::usage("`--until` must be after `--since`"));
    }
    let mut query = UsageQuery::default().since(since);
    for split in &arguments.by {
        query = query.by(split.clone());
    }
    for (name, value) in &arguments.labels {
        query = query.label(name, value);
    }
    if let Some(tenant) = &arguments.tenant {
        query = query.tenant(tenant.as_str());
    }
    if let Some(end) = arguments.until {
        query = query.until(end);
    }
    match models {
        [] => Ok(query),
        [model] if model.contains('/') => Ok(query.model(model)),
        _ => Err(Failure::usage("here `--model` takes one `provider/model`")),
    }
}

fn table(rows: &[UsageRow], splits: &[Split], since: Day) -> String {
    let name_of = |row: &UsageRow| splits.iter().map(|split| value_of(row, split)).collect::<Vec<_>>().join("  ");
    let mut lines: Vec<_> = rows.iter().map(|row| (name_of(row), row.spending)).collect();
    lines.push((format!("all since {since}"), rows.iter().map(|row| row.spending).sum()));
    let width = lines.iter().map(|(name, _)| name.chars().count()).max().unwrap_or(0);
    lines.iter().map(|(name, spending)| format!("{name:width$}  {}\n", text::spending(spending))).collect()
}

fn value_of(UsageRow { group, .. }: &UsageRow, split: &Split) -> String {
    let value = match split {
        Split::Tenant => group.tenant.as_ref().map(ToString::to_string),
        Split::Label(name) => group.labels.get(name).cloned(),
        Split::Period(Period::Month) => group.period.map(|day| format!("{day:.7}")),
        Split::Period(_) => group.period.map(|day| day.to_string()),
        _ => group.model.clone(),
    };
    value.map_or_else(|| "(none)".into(), |value| one_line(&value, NAME_CHARS))
}

/// How much of the allowance is used. That goes by the bound and counts no money for a model without a price, as the
/// allowance does.
fn allowance_line(allowance: Allowance, spent: &[UsageRow]) -> String {
    let bound = spent.iter().map(|row| row.spending).sum::<Spending>().bound();
    let cost = spent.iter().filter_map(|row| row.spending.bound().cost_usd).fold(Usd::ZERO, |sum, cost| sum + cost);
    let mut used = Vec::new();
    if let Some(limit) = allowance.tokens.filter(|&limit| limit != TokenLimit::UNLIMITED) {
        used.push(format!("{} of {} tokens", bound.usage.total(), limit.0));
    }
    if let Some(limit) = allowance.usd {
        used.push(format!("{cost} of {limit}"));
    }
    format!("used of this {}'s allowance: {}", allowance.per, used.join(", and "))
}
