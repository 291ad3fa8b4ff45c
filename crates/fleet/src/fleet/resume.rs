//! The settings that a checkpoint records, so that a later run can tell what has changed.
//!
//! Keys and values in `fixed` are compared with those in saved checkpoints, so they must
//! keep their spelling.

use std::collections::BTreeMap;

use oarlock_graph::{Mode, OpKind};
use oarlock_trainer::Trainer;

use super::program::fingerprint;
use super::{Distributed, Fleet};
use crate::Result;
use crate::data::Dataset;

#[derive(Debug, Clone, Default)]
#[doc(hidden)]
pub struct Settings {
    /// A run that changes one of these is refused.
    pub fixed: BTreeMap<String, String>,
    /// These apply from the point where a run resumes.
    pub adjustable: BTreeMap<String, String>,
}

impl Settings {
    pub fn fix(&mut self, key: impl Into<String>, value: impl ToString) {
        self.fixed.insert(key.into(), value.to_string());
    }

    pub fn note(&mut self, key: impl Into<String>, value: impl ToString) {
        self.adjustable.insert(key.into(), value.to_string());
    }

    pub(super) fn add_data(&mut self, dataset: &Dataset) {
        self.fix("seed", dataset.options.seed);
        self.fix("the fingerprint of the data files", dataset.fingerprint());
        self.fix(
            "the fingerprint of the features",
            fingerprint(&dataset.features.without_profiles()),
        );
        self.note("data.max_bad_rows", dataset.options.max_bad_rows);
    }

    pub(super) fn add_program(&mut self, program: &Distributed) {
        let Distributed { origin, layout, training, half_precision, .. } = program;
        let (dense, sparse) = training.rules();
        self.fix("strategy.mode", layout.mode.name());
        self.note("strategy.half_precision", half_precision);
        if let Mode::Async { max_staleness } | Mode::Geo { max_staleness, .. } = layout.mode {
            self.note("strategy.max_staleness", max_staleness);
        }
        if let Mode::Geo { k_steps, .. } = layout.mode {
            self.note("strategy.k_steps", k_steps);
        }
        training.clip.iter().for_each(|clip| self.note("optimizer.clip", clip));
        for (part, rule, optimizer) in
            [("dense", dense, &training.dense), ("sparse", sparse, &training.sparse)]
        {
            optimizer
                .schedule()
                .iter()
                .for_each(|schedule| self.note(format!("optimizer.{part}.schedule"), schedule));
            self.fix(format!("optimizer.{part}.kind"), rule.name());
            rule.settings()
                .into_iter()
                .for_each(|(name, value)| self.note(format!("optimizer.{part}.{name}"), value));
        }
        for op in origin.startup.ops() {
            if let (OpKind::Init { distribution, seed }, [name]) = (&op.kind, &op.outputs[..]) {
                let axes = origin.startup.vars[name].shape.fixed_axes();
                // Frozen weights have no optimizer state to go on from.
                if !training.trains(name) {
                    self.fix(format!("the training of `{name}`"), "off");
                }
                self.fix(
                    format!("the weights `{name}`"),
                    format!("{axes:?} starting from {}", fingerprint(&(distribution, seed))),
                );
            }
        }
        // Not fixed, since a later release may write the same model with other ops.
        self.note(oarlock_coordinator::MODEL_FINGERPRINT, &program.fingerprint);
    }
}

impl Fleet {
    /// `dataset`, read as the run in `output` has read its data. Cursors point into one order of
    /// the rows, and weights belong to one rule for keys.
    #[doc(hidden)]
    pub fn as_resumed(&self, dataset: &Dataset) -> Result<Dataset> {
        dataset.under(self.trainer.as_ref().map(Trainer::data_rules).unwrap_or_default())
    }
}
