//! Where the job stood at a checkpoint, and whether a new run may go on from there.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use oarlock_metrics::{Summary, TestReport, TrainReport};
use oarlock_storage::START_ANEW;
use oarlock_storage::WarmStart;
use oarlock_storage::checkpoints::attachments;
use oarlock_wire::Failure;
use oarlock_wire::proto::call::Request;
use oarlock_wire::proto::{DataRules, Pass, Position};
use serde::{Deserialize, Serialize};

use crate::journal::Journal;
use crate::settings::difference;

/// A checkpoint's attachment. Part of the saved format.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct CheckpointState {
    /// The training pass's place among the trainers' calls, and the results of those before it.
    pub call: u32,
    pub results: Vec<CallResult>,
    pub fixed: BTreeMap<String, String>,
    pub adjustable: BTreeMap<String, String>,
    /// Has no cursors between two calls of an online job.
    pub position: PassState,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub features: Option<serde_json::Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub journal: Option<Journal>,
    /// False if the run began in a release that read Parquet through the cache, in another order.
    #[serde(default)]
    pub reads_in_place: bool,
    /// False if it began in one that read any number of archives through the cache.
    #[serde(default)]
    pub streams: bool,
    /// The lanes that the default batch size follows, which are those of the first pass to use it.
    #[serde(default = "one_lane")]
    pub first_lanes: Option<u32>,
    /// The GPUs that computed it, for the summary of a run that has nothing left to do.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub gpus: BTreeSet<String>,
    #[serde(default)]
    pub longest_pause_seconds: f64,
    /// As in `History`.
    #[serde(default)]
    pub step_offset: i64,
}

/// Earlier releases took no account of the lanes.
fn one_lane() -> Option<u32> {
    Some(1)
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum CallResult {
    Trained(TrainReport),
    Validated(TestReport),
    Tested(TestReport),
    Calibrated(TestReport),
    Saved,
}

impl CallResult {
    /// As JSON, or `None` if it is the result of another kind of call.
    pub fn answer(&self, call: &Request) -> Option<String> {
        match (self, call) {
            (Self::Trained(report), Request::Pass(Pass { trains: true, .. })) => {
                serde_json::to_string(report).ok()
            }
            (Self::Validated(report), Request::Pass(Pass { validates: true, .. }))
            | (Self::Calibrated(report), Request::Pass(Pass { calibrates: true, .. }))
            | (
                Self::Tested(report),
                Request::Pass(Pass { trains: false, validates: false, calibrates: false, .. }),
            ) => serde_json::to_string(report).ok(),
            (Self::Saved, Request::Save(_)) => Some("null".into()),
            _ => None,
        }
    }
}

/// The trainers' calls have left the course that the checkpoint recorded.
pub(crate) fn other_course(
    output: &Path,
    state: Option<&CheckpointState>,
    calls: &[Request],
) -> Failure {
    let pass = calls.iter().rev().find_map(|call| {
        if let Request::Pass(pass @ Pass { trains: true, .. }) = call { Some(pass) } else { None }
    });
    let change = state.zip(pass).and_then(|(state, pass)| difference(&state.fixed, &pass.fixed));
    let why = change.unwrap_or("it went past train.epochs, or was made by another program".into());
    Failure::usage(format!(
        "{} holds a run with other settings: {why}; {START_ANEW}",
        output.display()
    ))
}

pub(crate) fn other_settings(output: &Path, was_finished: bool, why: &str) -> Failure {
    let state = if was_finished { "a finished run" } else { "an unfinished run" };
    Failure::usage(format!(
        "{} holds {state} with other settings: {why}; {START_ANEW}",
        output.display()
    ))
}

pub(crate) fn summarize(results: &[CallResult]) -> Summary {
    let (mut summary, mut trained, mut epochs) = (Summary::default(), Vec::new(), 0);
    let mut validated = None;
    for result in results {
        match result {
            CallResult::Trained(report) => {
                trained.push(*report);
                validated = None;
            }
            CallResult::Validated(report) => (validated, epochs) = (Some(report), epochs + 1),
            CallResult::Tested(report) => summary.test = Some(report.clone()),
            CallResult::Calibrated(_) => {}
            // Weights that are fitted again on all rows keep the scores that chose their epoch.
            CallResult::Saved if validated.is_none() => {}
            CallResult::Saved => {
                (summary.validation, summary.saved_epoch) = (validated.cloned(), Some(epochs))
            }
        }
    }
    summary.train = trained.into_iter().sum();
    summary
}

/// How far a pass has come.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct PassState {
    pub cursors: Vec<Cursor>,
    pub totals: TrainReport,
    /// Bad rows in the epochs that some lane is still in.
    pub skipped: BTreeMap<u32, u64>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cursor {
    pub epoch: u32,
    pub window: u64,
    pub row: u64,
}

impl PassState {
    /// The epoch that every lane is at the start of, if there is one.
    pub fn between_epochs(&self) -> Option<u32> {
        let start = Cursor { epoch: self.cursors.first()?.epoch, ..Cursor::default() };
        self.cursors.iter().all(|cursor| *cursor == start).then_some(start.epoch)
    }
}

impl CheckpointState {
    /// `fixed` is given if the job is now an online one.
    pub fn check_online(
        &self,
        fixed: Option<&BTreeMap<String, String>>,
        was_finished: bool,
        output: &Path,
    ) -> Result<(), Failure> {
        let why = match (&self.journal, fixed) {
            (Some(journal), Some(fixed)) => {
                journal.change(fixed).map(|change| format!("{change}, which a run cannot change"))
            }
            (Some(_), None) => Some("it has [online]".into()),
            (None, Some(_)) => {
                Some("it has no [online] (train.init_from can carry its weights over)".into())
            }
            (None, None) => None,
        };
        why.map_or(Ok(()), |why| Err(other_settings(output, was_finished, &why)))
    }

    /// Gives a setting that has changed, and will apply from here on.
    pub fn check_resume(
        &self,
        pass: &Pass,
        was_finished: bool,
        output: &Path,
    ) -> Result<Option<String>, Failure> {
        let refuse = |why: String| Err(other_settings(output, was_finished, &why));
        let lanes = self.position.cursors.len() as u32;
        let moves_lanes = pass.lanes != 0 && pass.lanes != lanes;
        let begun = self.position.cursors.iter().map(|cursor| {
            cursor.epoch.saturating_add(u32::from((cursor.window, cursor.row) != (0, 0)))
        });
        let begun = begun.max().unwrap_or(0);
        if !pass.trains || lanes == 0 || self.results.len() != self.call as usize {
            return refuse("it was made by another program".into());
        }
        if let Some(change) = difference(&self.fixed, &pass.fixed) {
            return refuse(format!("{change}, which a run cannot change"));
        }
        if pass.epochs < begun {
            return refuse(format!(
                "it has reached epoch {begun}, and train.epochs is {}",
                pass.epochs
            ));
        }
        let lanes_change = || format!("train.lanes was {lanes} and is now {}", pass.lanes);
        if moves_lanes && self.position.between_epochs().is_none() {
            return refuse(format!("{}, which can change only between epochs", lanes_change()));
        }
        match difference(&self.adjustable, &pass.adjustable)
            .or_else(|| moves_lanes.then(lanes_change))
        {
            Some(change) if was_finished && pass.planned_epochs.max(pass.epochs) <= begun => {
                refuse(format!("{change}, and no epoch is left to apply that to"))
            }
            change => Ok(change),
        }
    }
}

/// A setting that the newest readable checkpoint in `output` fixed for its run.
pub fn saved_setting(output: &Path, key: &str) -> Option<String> {
    attachments(output).find_map(|mut state: CheckpointState| state.fixed.remove(key))
}

/// The steps that have trained the weights of a save with this attachment, in all runs. A model
/// has none, as it has no optimizer state.
pub fn saved_steps(attachment: &serde_json::Value) -> u64 {
    let Ok(state) = CheckpointState::deserialize(attachment) else {
        return attachment["steps"].as_u64().unwrap_or(0);
    };
    let before = state.journal.map_or_else(|| summarize(&state.results), |it| it.summary());
    let steps = before.train.steps.saturating_add(state.position.totals.steps);
    steps.saturating_add_signed(state.step_offset)
}

/// Its fitted features.
pub fn saved_features(output: &Path) -> Option<serde_json::Value> {
    attachments(output).find_map(|state: CheckpointState| state.features)
}

/// Those of the run that `output` holds, if it is given and holds one, or else of a new run.
pub fn data_rules(output: Option<&Path>, init_from: Option<&Path>) -> DataRules {
    let state: Option<CheckpointState> = output.and_then(|output| attachments(output).next());
    // The first format's checkpoints do not hold their features.
    let is_by_text = |features: &serde_json::Value| {
        features.is_null() || features["format"] == "csv" && features.get("key_rule").is_none()
    };
    let keys_by_text = match (&state, init_from) {
        (Some(CheckpointState { features: Some(features), .. }), _) => is_by_text(features),
        (Some(CheckpointState { streams: false, .. }), _) => true,
        (_, Some(folder)) => WarmStart::open(folder)
            .is_ok_and(|saved| is_by_text(&saved.manifest().attachment["features"])),
        (_, None) => false,
    };
    DataRules {
        caches_parquet: state.as_ref().is_some_and(|state| !state.reads_in_place),
        caches_streams: state.as_ref().is_some_and(|state| !state.streams),
        keys_by_text,
        parts_groups: state.as_ref().is_some_and(|state| match &state.features {
            Some(features) => {
                features["group"].is_string()
                    && features["split"]["by"] == "chance"
                    && features["split"].get("group").is_none()
            }
            None => !state.streams,
        }),
    }
}

impl From<Position> for Cursor {
    fn from(Position { epoch, window, row, .. }: Position) -> Self {
        Self { epoch, window, row }
    }
}
