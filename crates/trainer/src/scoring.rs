//! A batch's outputs beside their labels, as scorers take them.

use oarlock_compute::Executor;
use oarlock_data::Column;
use oarlock_metrics::Scored;

use crate::prepared::Fed;

/// Each row's first key in the program's group input, if it has one. Rows with none share a group.
pub(crate) fn groups(Fed(work, prepared): &Fed) -> Vec<u64> {
    let input = work.plan.program.group.as_ref().and_then(|name| work.plan.input(name));
    let Some(Column::Ids { offsets, keys, .. }) =
        input.map(|input| &prepared.batch.columns[work.columns[input]])
    else {
        return Vec::new();
    };
    offsets
        .windows(2)
        .map(|row| if row[0] < row[1] { keys[row[0] as usize] } else { u64::MAX })
        .collect()
}

/// One for each output and then each named loss, after a run on `feed`. An output without a label has no `labels`.
pub(crate) fn outputs<'a>(
    executor: &'a Executor,
    feed: &'a Fed,
    groups: &'a [u64],
) -> impl Iterator<Item = Scored<'a>> {
    let program = &feed.0.plan.program;
    let fetch = |name: Option<&String>| {
        name.and_then(|name| executor.fetch(feed, name)).unwrap_or_default()
    };
    let outputs = program.outputs.iter().map(|output| (&output.var, output.label.as_ref()));
    let losses = program.losses.iter().map(|loss| (&loss.var, Some(&loss.var)));
    outputs.chain(losses).map(move |(values, labels)| Scored {
        predictions: fetch(Some(values)),
        labels: fetch(labels),
        weights: fetch(program.weight.as_ref()),
        groups,
    })
}
