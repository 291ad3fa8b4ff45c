//! Fleet's utilities: file shards, and collectives over the job's store.

use oarlock_rolemaker::{Rendezvous, RendezvousError};

use super::{Fleet, ReduceOp, World};
use crate::{Error, Result};

/// Every member of a [`World`] must make the same collective calls on it in the same order, and
/// workers must make theirs before `stop_worker`, which ends the servers. In a stand-alone process
/// every world has one member.
impl Fleet {
    /// This worker's run of `files`, which are divided in order and as evenly as they go.
    ///
    /// It is for work of your own. Give `train_from_dataset` all the files on every worker, since
    /// lanes divide them.
    pub fn get_file_shard<'a, T>(&self, files: &'a [T]) -> Result<&'a [T]> {
        if !self.is_worker() {
            return Err(Error::usage("call `get_file_shard` only if `is_worker`"));
        }
        let (each, spare) = (files.len() / self.worker_num(), files.len() % self.worker_num());
        let start_of = |worker: usize| worker * each + worker.min(spare);
        Ok(&files[start_of(self.index())..start_of(self.index() + 1)])
    }

    /// Returns once every worker has called it.
    pub fn barrier_worker(&mut self) -> Result<()> {
        self.barrier(World::Worker)
    }

    /// Returns once every member of `world` has called it.
    pub fn barrier(&mut self, world: World) -> Result<()> {
        self.collective((), |members| members.barrier(world))
    }

    /// Combines the members' values element by element, in rank order, so all get the same bits.
    pub fn all_reduce(&mut self, values: &[f64], op: ReduceOp, world: World) -> Result<Vec<f64>> {
        self.collective(values.to_vec(), |members| members.all_reduce(world, values, op))
    }

    /// Gives every member's value, by rank.
    pub fn all_gather(&mut self, value: f64, world: World) -> Result<Vec<f64>> {
        let own = value.to_le_bytes();
        let gathered =
            self.collective(vec![own.into()], |members| members.all_gather(world, &own))?;
        let decode = |bytes: Vec<u8>| bytes.try_into().map(f64::from_le_bytes);
        let values: Result<_, _> = gathered.into_iter().map(decode).collect();
        values.map_err(|_| Error::other("a member's value in `all_gather` is not one number"))
    }

    fn collective<T>(
        &mut self,
        alone: T,
        call: impl Fn(&mut Rendezvous) -> Result<T, RendezvousError>,
    ) -> Result<T> {
        // In sync, a worker that has more batches could not get here while this one's lane held it up.
        if let Some(trainer) = self.trainer.as_mut().filter(|_| self.network.is_some()) {
            trainer.rest().map_err(|failure| self.fail(failure.into()))?;
        }
        let is_under_way = !self.monitor.is_finished();
        self.network.as_ref().map_or(Ok(alone), |network| network.collective(is_under_way, call))
    }
}
