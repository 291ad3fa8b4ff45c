//! Saves to a folder of the user's choice. One trainer may ask alone, so it is no numbered call.

use std::cmp::Ordering;
use std::time::Duration;

use oarlock_wire::proto::{Export, Exported};
use oarlock_wire::{Failure, Message};

use super::members::Trainer;
use super::{Coordinator, Stage};
use crate::node::Effects;

/// A request, without what tells one trainer's from another's, and the state of the weights.
#[derive(PartialEq)]
pub(super) struct Written(Export, (u64, usize, u64));

impl Coordinator {
    /// Answers what needs no writing, and begins the first that does.
    pub(super) fn advance_exports(
        &mut self,
        now: Duration,
        out: &mut Effects,
    ) -> Result<(), Failure> {
        if self.saver.is_busy() || !self.leaving.is_empty() {
            return Ok(());
        }
        let asking = self.members.trainers.iter().filter_map(|(&link, trainer)| {
            let export = trainer.export.as_ref()?;
            Some((link, export.clone(), self.place_against(trainer, export)?))
        });
        for (link, export, place) in Vec::from_iter(asking) {
            let steps = self.training().map_or(0, |pass| pass.tally.steps());
            let wanted = Written(
                Export { number: 0, fed: None, ..export.clone() },
                (self.generation, self.results.len(), steps),
            );
            match place {
                Ordering::Less => continue,
                Ordering::Equal if self.written.as_ref() != Some(&wanted) => {
                    self.written = Some(wanted);
                    return self.begin_export(&export, now, out);
                }
                _ => {}
            }
            self.members.trainers.entry(link).and_modify(|trainer| trainer.export = None);
            out.send(
                link,
                Message::Exported(Exported { number: export.number, is_past: place.is_gt() }),
            );
        }
        Ok(())
    }

    /// Where the job is, against the place in the trainer's program at which it asks.
    fn place_against(&self, trainer: &Trainer, export: &Export) -> Option<Ordering> {
        let done = self.results.len();
        match (&self.stage, export.fed) {
            (Stage::Gathering | Stage::Opening | Stage::Loading { .. }, _) => None,
            _ if self.is_ending() => Some(Ordering::Greater),
            (Stage::Idle, None) if self.resume.is_none() => Some(done.cmp(&trainer.calls)),
            (Stage::Pass(pass), Some(fed)) if done + 1 == trainer.calls => {
                let cursor = pass.tally.position.cursors.get(trainer.index as usize)?;
                Some((cursor.epoch, cursor.row).cmp(&(0, fed)))
            }
            _ => Some(if done < trainer.calls { Ordering::Less } else { Ordering::Greater }),
        }
    }

    fn begin_export(
        &mut self,
        export: &Export,
        now: Duration,
        out: &mut Effects,
    ) -> Result<(), Failure> {
        let mut attachment: serde_json::Value =
            serde_json::from_str(&export.attachment).map_err(Failure::other)?;
        if let Some(fields) = attachment.as_object_mut().filter(|_| export.with_state) {
            fields.extend(self.features.clone().map(|features| ("features".into(), features)));
        }
        let order = self.saver.begin_export(export, attachment);
        self.members.to_servers(&order, out);
        self.moved_at = now;
        Ok(())
    }
}
