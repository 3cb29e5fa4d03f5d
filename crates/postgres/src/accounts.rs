//! The sums that count against allowances, and the blocks that runs have drawn from them.

use depute_subagent::{
    JournalError,
    accounts::{Amount, Block, BlockChange, Draw, Span, Standing},
};
use tokio_postgres::Row;

use crate::{
    Database,
    columns::{clamped, parse_id, to_json},
    leases::Leases,
};

/// What has been posted in `span`, and the blocks that are open.
///
/// It is one statement, so that the sum and the blocks are of one moment. The row with no id is the sum.
pub(crate) async fn standing(database: &Database, span: &Span) -> Result<Standing, JournalError> {
    let sql = "
        SELECT id, run, free_tokens, free_nanos, in_flight_tokens, in_flight_nanos
        FROM depute.blocks WHERE (tenant = $1 OR $1 = 'null') AND day >= $2
        UNION ALL
        SELECT NULL, NULL, depute.clamped(coalesce(sum(tokens), 0)), depute.clamped(coalesce(sum(nanos), 0)), 0, 0
        FROM depute.sums WHERE tenant = $1 AND day >= $2";
    let mut standing = Standing::default();
    for row in database.query(sql, &[&to_json(&span.tenant)?, &span.since.number().cast_signed()]).await? {
        match row.get(0) {
            Some(id) => standing.blocks.push(Block {
                id: parse_id(id)?,
                run: parse_id(row.get(1))?,
                free: amount_in(&row, 2),
                in_flight: amount_in(&row, 4),
            }),
            None => standing.posted = amount_in(&row, 2),
        }
    }
    Ok(standing)
}

/// Returns false if a draw does not fit one of its quotas.
pub(crate) async fn change_block(
    database: &Database,
    leases: &Leases,
    change: BlockChange,
) -> Result<bool, JournalError> {
    match change {
        BlockChange::Draw(wanted) => draw(database, leases, wanted).await,
        BlockChange::End(id) => {
            database.query("DELETE FROM depute.blocks WHERE id = $1", &[&id.to_string()]).await?;
            Ok(true)
        }
    }
}

async fn draw(database: &Database, leases: &Leases, wanted: Draw) -> Result<bool, JournalError> {
    let Draw { block, run, tenant, day, amount, mut quotas } = wanted;
    // Each quota is locked in turn, so all draws must take them in one order.
    quotas.sort_by(|one, other| one.tenant.cmp(&other.tenant));
    let whose = quotas.iter().map(|quota| to_json(&quota.tenant)).collect::<Result<Vec<_>, _>>()?;
    let since: Vec<_> = quotas.iter().map(|quota| quota.span(day).since.number().cast_signed()).collect();
    // With nothing spent, what is left of a quota is its limit. One too large for a column is passed as no limit.
    let limits = quotas.iter().map(|quota| Standing::default().left_of(quota));
    let (token_limits, nano_limits): (Vec<_>, Vec<_>) =
        limits.map(|limit| (i64::try_from(limit.tokens).ok(), i64::try_from(limit.nanos).ok())).unzip();
    let parameters: crate::Parameters<'_> = &[
        &block.to_string(),
        &run.to_string(),
        &to_json(&tenant)?,
        &day.number().cast_signed(),
        &clamped(amount.tokens),
        &clamped(amount.nanos),
        &whose,
        &since,
        &token_limits,
        &nano_limits,
        &leases.epoch_of(run),
    ];
    // A draw that a broken network delivers after its run has moved would leave a block that no owner knows of or ends.
    let sql = "SELECT depute.draw($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)
               WHERE $11::bigint IS NULL OR EXISTS (SELECT FROM depute.leases WHERE epoch = $11)";
    let rows = database.query(sql, parameters).await?;
    rows.first().map(|row| row.get(0)).ok_or(JournalError::Conflict(run))
}

/// Reads the tokens from the column at `index`, and the nanos from the next.
fn amount_in(row: &Row, index: usize) -> Amount {
    let count = |index| row.get::<_, i64>(index).unsigned_abs();
    Amount { tokens: count(index), nanos: count(index + 1) }
}
