//! How much of the data that a model is given, it has met in training.
//!
//! A value that training never had gets a row that means nothing, and prediction still succeeds.

use std::collections::BTreeSet;

use oarlock_data::{Batch, Features, Input, InputKind};
use oarlock_storage::saved::{Rows, SavedError};

use crate::work::Work;

/// Every row is looked at up to here, and then one in [`STEP`].
const ROWS_IN_FULL: u64 = 10_000;
const STEP: usize = 16;
/// Fewer say too little of a share.
const LEAST_COUNT: u64 = 50;
/// A share this much above training's is far from it.
const MARGIN: f64 = 0.25;

/// Of one sparse input, in the rows that were looked at.
#[derive(Clone, Debug, Default)]
pub struct ColumnCoverage {
    pub name: String,
    pub rows: u64,
    /// Rows that have no value.
    pub missing: u64,
    pub values: u64,
    /// Values that the model has no row for.
    pub unseen: u64,
}

#[derive(Clone, Default)]
pub struct Coverage {
    columns: Vec<(Place, ColumnCoverage)>,
    /// Looked at or not.
    rows: u64,
}

#[derive(Clone, Copy)]
struct Place {
    column: usize,
    table: usize,
    missing_key: Option<u64>,
    padding: Option<u64>,
}

impl ColumnCoverage {
    pub fn missing_share(&self) -> f64 {
        self.missing as f64 / self.rows.max(1) as f64
    }

    pub fn unseen_share(&self) -> f64 {
        self.unseen as f64 / self.values.max(1) as f64
    }

    /// Says how it is far from training, if it is.
    pub fn mismatch(&self, features: &Features) -> Option<String> {
        let profile = features.profile(&self.name);
        // Where most values are rare, it is the share of those that are seen that tells.
        let is_far = |share: f64, usual: f64, count: u64| {
            count >= LEAST_COUNT
                && share > usual + MARGIN.min((1.0 - usual) / 2.0)
                && (1.0 - usual) * count as f64 >= LEAST_COUNT as f64 / 2.0
        };
        let usual = |share: Option<f32>| share.map_or(0.8, f64::from);
        let (missing, unseen) = (profile.map(|it| it.missing), profile.map(|it| it.unseen));
        let against = |share: Option<f32>, what: &str| {
            share.map_or(String::new(), |share| {
                format!(", against {what}{:.0}% in training", 100.0 * share)
            })
        };
        let found = if is_far(self.missing_share(), usual(missing), self.rows) {
            format!(
                "is missing in {:.0}% of the rows{}",
                100.0 * self.missing_share(),
                against(missing, "")
            )
        } else if is_far(self.unseen_share(), usual(unseen), self.values) {
            let share = 100.0 * self.unseen_share();
            format!(
                "has {share:.0}% values that the model has never seen{}",
                against(unseen, "at most ")
            )
        } else {
            return None;
        };
        Some(format!(
            "column `{}` {found}; check that it is written as it was for training",
            self.name
        ))
    }
}

impl Coverage {
    pub(crate) fn new(work: &Work, features: &Features) -> Coverage {
        let inputs = features.inputs().into_iter().enumerate();
        let columns = inputs.filter(|(_, input)| input.kind == InputKind::Sparse);
        let columns = columns.filter_map(|(column, Input { name, .. })| {
            let (table, padding) =
                work.plan.tables.iter().enumerate().find_map(|(table, plan)| {
                    let mut lookups = plan.lookups.iter();
                    Some((table, lookups.find(|(input, _)| work.columns[*input] == column)?.1))
                })?;
            let place = Place { column, table, missing_key: features.missing_key(&name), padding };
            Some((place, ColumnCoverage { name, ..ColumnCoverage::default() }))
        });
        Coverage { columns: columns.collect(), rows: 0 }
    }

    pub fn columns(&self) -> impl Iterator<Item = &ColumnCoverage> {
        self.columns.iter().map(|(_, column)| column)
    }

    pub(crate) fn add(&mut self, batch: &Batch, rows: &dyn Rows) -> Result<(), SavedError> {
        let step = if self.rows < ROWS_IN_FULL { 1 } else { STEP };
        // Each row that is looked at stands for those that are not.
        let scaled = |count: usize| (count * step) as u64;
        self.rows += batch.rows as u64;
        // A table at a time, as its rows may be in other processes.
        for table in BTreeSet::from_iter(self.columns.iter().map(|(place, _)| place.table)) {
            let (mut all, mut keys, mut columns) = (Vec::new(), Vec::new(), Vec::new());
            for (place, counts) in self.columns.iter_mut().filter(|(it, _)| it.table == table) {
                let missing =
                    batch.columns[place.column].present_keys(place.missing_key, step, &mut keys);
                let start = all.len();
                all.extend(keys.drain(..).filter(|&key| Some(key) != place.padding));
                counts.values += scaled(all.len() - start);
                counts.missing += scaled(missing);
                counts.rows += scaled(batch.rows.div_ceil(step));
                columns.push((counts, start..all.len()));
            }
            let has = rows.has(table, &all)?;
            for (counts, own) in columns {
                counts.unseen += scaled(has[own].iter().filter(|has| !**has).count());
            }
        }
        Ok(())
    }
}

/// The coverage of a stream of requests, a window at a time, so that a change shows soon.
pub(crate) struct Watch {
    empty: Coverage,
    window: Coverage,
    last: Option<Coverage>,
    /// Of the columns that the log has named, which it does once for each change.
    is_far: Vec<bool>,
    requests: usize,
}

impl Watch {
    const WINDOW_ROWS: u64 = 2000;

    pub fn new(empty: Coverage) -> Watch {
        let is_far = vec![false; empty.columns.len()];
        Watch { window: empty.clone(), empty, last: None, is_far, requests: 0 }
    }

    /// Once a window has been seen, only some requests are, since that doubles their lookups.
    pub fn wants_next(&mut self) -> bool {
        self.requests += 1;
        self.last.is_none() || self.requests.is_multiple_of(STEP)
    }

    pub fn add(
        &mut self,
        batch: &Batch,
        rows: &dyn Rows,
        features: &Features,
    ) -> Result<(), SavedError> {
        self.window.add(batch, rows)?;
        let is_full = self.window.rows >= Self::WINDOW_ROWS;
        if !is_full && self.last.is_some() {
            return Ok(());
        }
        for (column, is_far) in self.window.columns().zip(&mut self.is_far) {
            match column.mismatch(features) {
                Some(warning) if !std::mem::replace(is_far, true) => tracing::warn!("{warning}"),
                None if is_full => *is_far = false,
                _ => {}
            }
        }
        if is_full {
            self.last = Some(std::mem::replace(&mut self.window, self.empty.clone()));
        }
        Ok(())
    }

    pub fn latest(&self) -> Coverage {
        self.last.as_ref().unwrap_or(&self.window).clone()
    }
}
