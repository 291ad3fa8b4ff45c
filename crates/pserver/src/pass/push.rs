//! A push that has been checked, and the update that one or more of them make.

use std::ops::Range;

use oarlock_table::Workers;
use oarlock_wire::PeerId;
use oarlock_wire::proto::{self, DenseSum, Outcome, Position};

use crate::sums::{Floats, Rows};
use crate::weights::ServerPlan;

pub(super) struct Push {
    pub from: PeerId,
    pub number: u64,
    pub spans: Vec<Span>,
    /// Each with the lanes that it is the sum of.
    pub dense: Vec<(Range<u32>, Floats)>,
    pub steps: u64,
}

pub(super) struct Span {
    pub lane: usize,
    pub first: u64,
    pub end: Position,
    pub examples: u64,
    /// One for each table, until they are summed.
    pub tables: Vec<Rows>,
    pub outcome: Option<Outcome>,
    pub rate_factor: Option<f32>,
}

/// Its tables' gradients are in the pass's sums.
#[derive(Default)]
pub(super) struct Update {
    pub spans: Vec<Span>,
    /// `None` if there is nothing to learn.
    pub dense: Option<Floats>,
    pub steps: u64,
    /// The pushes that it holds, by sender and number.
    pub pushes: Vec<(PeerId, u64)>,
}

impl Push {
    /// Checks its sizes and values against the model.
    pub fn admit(
        from: PeerId,
        push: proto::Push,
        (plan, dense_len): (&ServerPlan, usize),
        workers: &Workers,
    ) -> Result<Self, String> {
        let misfit = || "its tables or dense weights are not this model's".to_owned();
        let span =
            |proto::Span { lane, first, end, examples, tables, outcome, rate_factor, .. }| {
                if !tables.is_empty() && tables.len() != plan.tables.len() {
                    return Err(misfit());
                }
                let tables = tables.into_iter().zip(&plan.tables);
                let tables = tables.map(|(rows, table)| {
                    Rows::admit(workers, rows, &table.name, table.push_width())
                });
                let (end, tables) = (end.unwrap_or_default(), tables.collect::<Result<_, _>>()?);
                Ok(Span {
                    lane: lane as usize,
                    first,
                    end,
                    examples,
                    tables,
                    outcome: outcome.map(Outcome::detached),
                    rate_factor,
                })
            };
        let sum = |DenseSum { first_lane, end_lane, values }| {
            if values.len() != 4 * dense_len {
                return Err(misfit());
            }
            Ok((
                first_lane..end_lane,
                Floats::admit(workers, values, &|| "the dense parameters".into())?,
            ))
        };
        let spans: Vec<Span> = push.spans.into_iter().map(span).collect::<Result<_, _>>()?;
        if push.dense.len() > spans.len()
            || !push.dense.is_sorted_by(|a, b| a.first_lane < b.first_lane)
        {
            return Err(misfit());
        }
        let dense: Vec<_> = push.dense.into_iter().map(sum).collect::<Result<_, _>>()?;
        let has_gradients = !dense.is_empty() || spans.iter().any(|span| !span.tables.is_empty());
        if has_gradients && (dense.is_empty() || spans.iter().all(|span| span.examples == 0)) {
            return Err("it has gradients but no examples".into());
        }
        Ok(Self { from, number: push.number, spans, dense, steps: push.steps })
    }

    /// Of its tables' gradients, and of its dense ones.
    pub fn bytes(&self) -> (usize, usize) {
        let dense = self.dense.iter().map(|(_, sum)| size_of_val(sum.get())).sum();
        (self.spans.iter().map(Span::bytes).sum(), dense)
    }
}

impl Span {
    pub fn bytes(&self) -> usize {
        self.tables.iter().map(Rows::bytes).sum()
    }
}
