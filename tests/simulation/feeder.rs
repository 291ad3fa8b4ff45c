//! A trainer's own program in a fed pass: it feeds batch after batch, and looks weights up at every third.
//! Trainer 0 also saves once, alone.

use std::path::Path;
use std::sync::Arc;

use oarlock_graph::Mode;
use oarlock_trainer::{Lookup, Session, Work, Worker};
use oarlock_wire::proto::Export;

use crate::job::Job;

/// Trainer 0's batches in it, with the rest at its end.
const FIRST_EPOCH: usize = 14;

#[derive(Default)]
pub struct Feeder {
    /// To look up with, and to train with.
    works: Option<[Arc<Work>; 2]>,
    fed: usize,
    is_looking_up: bool,
    has_exported: bool,
    pub has_ended: bool,
}

impl Feeder {
    /// Fails if a lookup gives no sound value, which only garbled rows may cause.
    pub fn go_on(
        &mut self,
        job: &Job,
        (trainer, servers): (usize, usize),
        output: &Path,
        session: &mut Session,
    ) -> Result<(), String> {
        let works = || [Mode::Sync, job.plan.mode].map(|mode| job.fed_work(mode, servers));
        let [reading, training] = self.works.get_or_insert_with(works);
        if self.is_looking_up {
            let Some(lookup) = session.take_lookup() else { return Ok(()) };
            match lookup.compute(&mut Worker::default()) {
                Ok(values) if values[0][0] > 0.0 => {}
                other => return Err(format!("a lookup gave {other:?}")),
            }
            self.is_looking_up = false;
        } else if (self.fed > 0 && session.outcome().is_none())
            || (self.has_exported && session.exported().is_none())
        {
            return Ok(());
        } else if (trainer, self.fed) == (0, FIRST_EPOCH)
            && !std::mem::replace(&mut self.has_exported, true)
        {
            let folder = output.join("exported").display().to_string();
            session.export(Export {
                attachment: "{}".into(),
                folder,
                kind: oarlock_wire::proto::write_part::Kind::Full.into(),
                ..Export::default()
            });
            return Ok(());
        } else if self.fed.is_multiple_of(3) {
            let batch = job.fed_batch(trainer, 0).unwrap();
            session.begin_lookup(Lookup::new(reading, batch));
            self.is_looking_up = true;
            return Ok(());
        }
        let batch = job.fed_batch(trainer, self.fed);
        (self.fed, self.has_ended) = (self.fed + 1, batch.is_none());
        session.feed(training.clone(), batch);
        Ok(())
    }
}
