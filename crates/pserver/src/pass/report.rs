//! What group 0 tells the coordinator of the batches that it has applied, a few times a second.

use std::collections::BTreeMap;
use std::time::Duration;

use oarlock_wire::proto::{LaneReport, Outcome, Report};

use super::lane::Lane;

const EVERY: Duration = Duration::from_millis(100);
/// Training's scores are only for the progress display, so the rest are dropped.
const TRAINING_SCORE_BYTES: usize = 160 << 10;
/// A test's all count, so this many make a report due.
const TEST_SCORE_BYTES: usize = 4 << 20;

pub(super) struct Reporter {
    /// By trainer.
    outcomes: BTreeMap<u32, Outcome>,
    room: usize,
    full_room: usize,
    pub has_news: bool,
    next_at: Duration,
    /// The examples and bad rows of the whole pass, and whether the next report is to give them.
    pub total: Outcome,
    is_resumed: bool,
}

impl Reporter {
    pub fn new(trains: bool) -> Self {
        let room = if trains { TRAINING_SCORE_BYTES } else { usize::MAX };
        Self {
            outcomes: BTreeMap::new(),
            room,
            full_room: room,
            has_news: true,
            next_at: Duration::ZERO,
            total: Outcome::default(),
            is_resumed: false,
        }
    }

    /// The coordinator has counted none of the pass, or has gone.
    pub fn resume(&mut self) {
        self.outcomes.clear();
        (self.is_resumed, self.has_news) = (true, true);
    }

    pub fn add(&mut self, outcome: Outcome) {
        let (examples, skipped) = (outcome.examples, outcome.skipped.clone());
        self.total.add(Outcome { examples, skipped, ..Outcome::default() }, &mut 0);
        if self.is_resumed {
            return;
        }
        self.outcomes.entry(outcome.trainer).or_default().add(outcome, &mut self.room);
        self.has_news = true;
    }

    pub fn is_due(&self, now: Duration) -> bool {
        self.has_news && (now >= self.next_at || self.full_room - self.room > TEST_SCORE_BYTES)
    }

    /// A lane owes a push while fewer than `depth` of its batches are unapplied.
    pub fn take(&mut self, lanes: &[Lane], depth: u32, now: Duration) -> Report {
        (self.room, self.has_news, self.next_at) = (self.full_room, false, now + EVERY);
        let lane = |Lane { received, applied, batches, .. }: &Lane| LaneReport {
            applied: Some(*applied),
            batches: *batches,
            is_awaited: !received.is_finished && received.batches - applied.batches < depth.into(),
        };
        let outcomes = std::mem::take(&mut self.outcomes).into_values().collect();
        let earlier = std::mem::take(&mut self.is_resumed).then(|| self.total.clone());
        Report { lanes: lanes.iter().map(lane).collect(), outcomes, earlier, ..Report::default() }
    }
}
