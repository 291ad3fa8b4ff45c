//! What the job has done so far, which is what a checkpoint must remember of it.

use std::path::PathBuf;

use oarlock_metrics::{Summary, TestReport};
use oarlock_storage::saved::Version;
use oarlock_wire::proto::call::Request;
use oarlock_wire::proto::{Done, Pass, PassId};
use oarlock_wire::{Failure, Message};

use crate::calls::Calls;
use crate::effects::Effects;
use crate::journal::Journal;
use crate::state::{
    CallResult, CheckpointState, PassState, other_course, other_settings, summarize,
};
use crate::watch::Watch;

#[derive(Default)]
pub(crate) struct History {
    output: PathBuf,
    /// The results of the calls that are done.
    pub results: Vec<CallResult>,
    /// In an online job, in place of `results`.
    pub journal: Option<Journal>,
    /// The pass that the loaded checkpoint was in, until it is taken up.
    resume: Option<CheckpointState>,
    /// Those of the latest training pass.
    pub features: Option<serde_json::Value>,
    /// Whether `resume` is from the servers' memory, and then the pass that they are in, if any.
    pub is_in_memory: bool,
    pub origin: Option<PassId>,
    pub newest_version: Option<Version>,
    pub was_finished: bool,
    /// A setting that differs from the checkpoint's.
    pub unapplied: Option<String>,
    /// How many more steps have trained the weights than the job has made, as they were loaded.
    pub step_offset: i64,
    /// As in [`CheckpointState`].
    pub first_lanes: Option<u32>,
}

impl History {
    pub fn new(output: PathBuf) -> Self {
        Self { output, ..Self::default() }
    }

    /// Goes back to a checkpoint, or with none to the start.
    pub fn restore(&mut self, state: Option<CheckpointState>) {
        self.results = state.as_ref().map_or_else(Vec::new, |state| state.results.clone());
        self.features = state.as_ref().and_then(|state| state.features.clone());
        self.first_lanes = state.as_ref().and_then(|state| state.first_lanes);
        self.step_offset = state.as_ref().map_or(0, |state| state.step_offset);
        if let Some(journal) = &mut self.journal {
            *journal = state.as_ref().and_then(|state| state.journal.clone()).unwrap_or_default();
        }
        self.resume =
            state.filter(|state| state.journal.is_none() || !state.position.cursors.is_empty());
        (self.is_in_memory, self.origin) = (false, None);
    }

    /// Goes on from the weights that the servers have.
    pub fn inherit(&mut self, state: CheckpointState, origin: Option<PassId>) {
        self.restore(Some(state));
        self.resume.take_if(|state| state.position.cursors.is_empty());
        (self.is_in_memory, self.origin) = (self.is_resuming(), origin);
    }

    /// Has the pass that is under way taken up again from here.
    pub fn suspend(&mut self, state: CheckpointState) {
        (self.resume, self.is_in_memory, self.origin) = (Some(state), true, None);
    }

    /// Between two calls, or before a pass is taken up.
    pub fn present(&self, watch: &Watch) -> CheckpointState {
        self.resume.clone().unwrap_or_else(|| self.state(watch))
    }

    /// Tells one call from the next, in any kind of job.
    pub fn serial(&self) -> u64 {
        self.journal.as_ref().map_or(self.call() as u64, |journal| journal.call)
    }

    /// The number of the call that is under way, or next.
    pub fn call(&self) -> usize {
        self.results.len()
    }

    pub fn is_resuming(&self) -> bool {
        self.resume.is_some()
    }

    /// Of the pass that is to be taken up, or 0.
    pub fn lanes(&self) -> u32 {
        self.resume.as_ref().map_or(0, |state| state.position.cursors.len() as u32)
    }

    /// Adds the segments and the importance in this report, as JSON, to that of the last test.
    pub fn add_details(&mut self, details: &str) {
        let test = self.results.iter_mut().rev().find_map(|result| {
            if let CallResult::Tested(report) = result { Some(report) } else { None }
        });
        if let Some((test, details)) = test.zip(serde_json::from_str::<TestReport>(details).ok()) {
            (test.segments, test.importance) = (details.segments, details.importance);
        }
    }

    /// How far `pass` had come at the checkpoint, if that was taken in it.
    pub fn take_up(&mut self, pass: &Pass) -> Result<PassState, Failure> {
        let Some(state) = self.resume.take() else { return Ok(PassState::default()) };
        self.unapplied = state.check_resume(pass, self.was_finished, &self.output)?;
        Ok(state.position)
    }

    pub fn complete(&mut self, result: CallResult) {
        let Some(journal) = &mut self.journal else { return self.results.push(result) };
        journal.end_call();
        match result {
            CallResult::Trained(report) => {
                journal.totals = [journal.totals, report].into_iter().sum()
            }
            CallResult::Validated(report) => journal.validation = Some(report),
            CallResult::Tested(report) => journal.test = Some(report),
            CallResult::Calibrated(_) | CallResult::Saved => {}
        }
    }

    /// Between two calls, the weights have become ones that so many steps have trained.
    pub fn replace_weights(&mut self, steps: u64) {
        self.step_offset = steps.checked_signed_diff(self.summary().train.steps).unwrap_or(0);
    }

    pub fn summary(&self) -> Summary {
        self.journal.as_ref().map_or_else(|| summarize(&self.results), Journal::summary)
    }

    /// As it is between two calls of an online job. A pass adds its own part.
    pub fn state(&self, watch: &Watch) -> CheckpointState {
        CheckpointState {
            call: self.call() as u32,
            results: self.results.clone(),
            fixed: self.journal.as_ref().map(|journal| journal.fixed.clone()).unwrap_or_default(),
            features: self.features.clone(),
            journal: self.journal.clone(),
            step_offset: self.step_offset,
            reads_in_place: true,
            streams: true,
            first_lanes: self.first_lanes,
            gpus: watch.gpus.clone(),
            longest_pause_seconds: watch.longest_pause_seconds,
            ..CheckpointState::default()
        }
    }

    /// The trainers' calls have left the course that the checkpoint recorded.
    pub fn other_course(&self, requests: &[Request]) -> Failure {
        other_course(&self.output, self.resume.as_ref(), requests)
    }

    /// Refuses to pass an earlier run's result off as that of new settings.
    pub fn check_finish(&self) -> Result<(), Failure> {
        let Some(change) = self.unapplied.as_ref().filter(|_| self.was_finished) else {
            return Ok(());
        };
        Err(other_settings(&self.output, true, &format!("{change}, and no more training follows")))
    }

    /// Tells each trainer the results of the calls that it has made. `summary` is that of the last.
    pub fn answer(
        &self,
        calls: &mut Calls,
        summary: Option<&str>,
        out: &mut Effects,
    ) -> Result<(), Failure> {
        let Calls { requests, callers, .. } = calls;
        let trains = |request: &Request| matches!(request, Request::Pass(pass) if pass.trains);
        for (&peer, caller) in callers.iter_mut().filter(|_| self.journal.is_none()) {
            while caller.answered < caller.made {
                let result = match (self.results.get(caller.answered), summary) {
                    (Some(result), _) => result
                        .answer(&requests[caller.answered])
                        .ok_or_else(|| self.other_course(requests))?,
                    (None, Some(summary)) => summary.into(),
                    (None, None) => break,
                };
                let index = caller.answered as u32;
                caller.answered += 1;
                let training_follows =
                    self.is_resuming() || requests[caller.answered..].iter().any(trains);
                out.send(
                    peer,
                    Message::Done(Done { index, result, training_follows, standing: None }),
                );
            }
        }
        Ok(())
    }
}
