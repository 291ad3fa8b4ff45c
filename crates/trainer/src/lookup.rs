//! Reads the weights for one batch that is not trained on. One trainer may do so alone.

use std::sync::Arc;

use oarlock_data::Batch;
use oarlock_table::{KeyIndex, ShardMap, Workers};
use oarlock_wire::proto::{self, Found, Tensor};
use oarlock_wire::{Failure, Message};

use crate::links::Links;
use crate::prepared::Prepared;
use crate::schedule::misfit;
use crate::task::{Weights, Worker};
use crate::work::{DenseMessage, Work};

pub struct Lookup {
    work: Arc<Work>,
    prepared: Prepared,
    /// By group, once they have been asked for.
    answers: Vec<Option<(Vec<Tensor>, DenseMessage)>>,
    /// The number that those will carry.
    pub(crate) asked: Option<u64>,
}

impl Lookup {
    pub fn new(work: &Arc<Work>, batch: Batch) -> Self {
        let mut prepared = Prepared::default();
        prepared.batch = batch;
        Self { work: work.clone(), prepared, answers: vec![None], asked: None }
    }

    /// `request` has its number, and any batches to wait for.
    pub(crate) fn ask(&mut self, request: &proto::Lookup, shards: &ShardMap, links: &mut Links) {
        let Self { work, prepared, .. } = self;
        prepared.number_keys(work, Some(shards), &mut KeyIndex::default());
        (self.asked, self.answers) = (Some(request.number), vec![None; shards.groups()]);
        for group in 0..shards.groups() {
            let keys =
                (0..work.plan.tables.len()).map(|table| prepared.keys(work, table).keys(group));
            let lookup = proto::Lookup {
                keys: keys.collect(),
                group: group as u32,
                map_version: shards.version,
                ..request.clone()
            };
            links.send_to_group(group, Message::Lookup(lookup));
        }
    }

    /// Of a group that the map has. `number` is higher than that of any earlier message.
    pub(crate) fn on_found(
        &mut self,
        shards: &ShardMap,
        number: u64,
        found: Found,
    ) -> Result<(), Failure> {
        if self.asked != Some(found.number) {
            return Ok(());
        }
        let (group, shares) = (found.group as usize, shards.shares(found.group as usize).clone());
        let tables = self.work.plan.tables.iter().enumerate();
        let floats = tables.map(|(table, plan)| {
            Some(self.prepared.keys(&self.work, table).range(group).len() * plan.dim)
        });
        if found.dense.len() != 4 * self.work.dense_len(&shares)
            || !floats.eq(found.tables.iter().map(Tensor::floats))
        {
            return Err(misfit());
        }
        self.answers[group] =
            Some((found.tables, DenseMessage { number, shares, bytes: found.dense }));
        Ok(())
    }

    pub(crate) fn is_answered(&self) -> bool {
        self.answers.iter().all(Option::is_some)
    }

    /// Gives the values of the work's `fetch`, for a lookup that a session has given back.
    pub fn compute(self, worker: &mut Worker) -> Result<Vec<Vec<f32>>, Failure> {
        let (rows, dense) = self.answers.into_iter().flatten().unzip();
        let weights = Weights::Pulled { rows, dense };
        Ok(worker.compute(&self.work, &self.prepared, &weights, &Workers::default())?.fetched)
    }
}
