//! Begins a generation: opens `output`, and has every server load its newest whole checkpoint.

use std::time::Duration;

use oarlock_wire::Message;
use oarlock_wire::proto::Load;
use oarlock_wire::proto::call::Request;

use super::turns::Journal;
use super::{Coordinator, Stage};
use crate::disk::{DiskJob, Job, OpenRequest, Opened};
use crate::node::{Effect, Effects};

impl Coordinator {
    pub(super) fn open(&mut self, now: Duration, out: &mut Effects) {
        self.tickets += 1;
        let online = self.members.proposed_turn().map(|turn| turn.fixed.clone());
        self.journal = online.as_ref().map(|_| Journal::default());
        let passes = self
            .members
            .calls
            .iter()
            .map(|call| if let Request::Pass(pass) = call { Some(pass.clone()) } else { None });
        let request = OpenRequest {
            ticket: self.tickets,
            // A proposal may be for any turn, so its pass is checked when it is taken up.
            passes: passes.filter(|_| online.is_none()).collect(),
            online,
            tables: self.saver.tables(),
            peer_runs: self.members.runs.iter().copied().collect(),
            damaged: self.damaged.clone(),
            new_restarts: std::mem::take(&mut self.members.new_restarts),
        };
        out.push(Effect::Disk(DiskJob(Job::Open(request.into()))));
        self.enter(Stage::Opening, now);
    }

    pub(super) fn load(&mut self, opened: Opened, now: Duration, out: &mut Effects) {
        let Opened {
            run,
            generation,
            probe,
            restarts,
            was_finished,
            checkpoint,
            damaged,
            newest_version,
            warm_start,
            curve,
            ..
        } = opened;
        let (chain, cut) = checkpoint.unzip();
        let checkpoint = chain.as_ref().map_or_else(String::new, |chain| chain.newest.clone());
        if !checkpoint.is_empty() && !was_finished {
            self.note(format!("resuming from checkpoint {checkpoint}"), out);
        } else if checkpoint.is_empty() && self.generation > 0 {
            self.note("starting again, as there is no checkpoint yet".into(), out);
        }
        (self.run, self.generation, self.restarts, self.was_finished, self.damaged) =
            (run, generation, restarts, was_finished, damaged);
        self.results = cut.as_ref().map_or_else(Vec::new, |cut| cut.results.clone());
        self.watch.resume(cut.as_ref());
        self.features = cut.as_ref().and_then(|cut| cut.features.clone());
        if let Some(journal) = &mut self.journal {
            *journal = cut.as_ref().and_then(|cut| cut.journal.clone()).unwrap_or_default();
            journal.published.take_if(|_| !self.saver.takes_increments);
            self.members.forget_calls();
        }
        self.resume = cut.filter(|cut| cut.journal.is_none() || !cut.position.cursors.is_empty());
        (self.newest_version, self.watch.curve) = (newest_version, curve);
        warm_start.into_iter().for_each(|note| self.note(note, out));
        self.saver.begin_generation(generation, chain);
        self.members.to_servers(
            &Message::Load(Load { generation, run, probe, checkpoint: checkpoint.clone() }),
            out,
        );
        self.enter(
            Stage::Loading { awaited: (0..self.members.servers.len()).collect(), checkpoint },
            now,
        );
    }

    /// Whatever was applied since the last checkpoint is given up, and will be trained again.
    pub(super) fn roll_back(&mut self, now: Duration) {
        if !self.is_ending() {
            self.enter(Stage::Gathering, now);
        }
    }
}
