//! A trainer's own program in a fed pass: it feeds batch after batch, and peeks at every third.

use std::sync::Arc;

use oarlock_graph::Mode;
use oarlock_trainer::{Peek, Session, Work, Worker};

use crate::job::Job;

#[derive(Default)]
pub struct Feeder {
    /// To peek with, and to train with.
    works: Option<[Arc<Work>; 2]>,
    fed: usize,
    is_peeking: bool,
    pub has_ended: bool,
}

impl Feeder {
    pub fn go_on(&mut self, job: &Job, (trainer, servers): (usize, usize), session: &mut Session) {
        let works = || [Mode::Sync, job.mode].map(|mode| job.fed_work(mode, servers));
        let [reading, training] = self.works.get_or_insert_with(works);
        if self.is_peeking {
            let Some(peek) = session.take_peek() else { return };
            assert!(peek.compute(&mut Worker::default()).unwrap()[0][0] > 0.0);
            self.is_peeking = false;
        } else if self.fed > 0 && session.fate().is_none() {
            return;
        } else if self.fed.is_multiple_of(3) {
            let batch = job.fed_batch(trainer, 0).unwrap();
            session.begin_peek(Peek::new(reading, batch));
            self.is_peeking = true;
            return;
        }
        let batch = job.fed_batch(trainer, self.fed);
        (self.fed, self.has_ended) = (self.fed + 1, batch.is_none());
        session.feed(training.clone(), batch);
    }
}
