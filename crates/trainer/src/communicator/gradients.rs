use std::sync::Arc;

use bytes::Bytes;
use oarlock_compute::{Communicator, Target};
use oarlock_graph::Rule;
use oarlock_table::{Workers, scale_into};
use oarlock_wire::proto::{TableUpdate, Tensor};

use crate::prepared::Prepared;
use crate::work::{DenseMessage, Work};

/// One batch's, summed over its examples.
pub(crate) struct Gradients {
    /// By group, then by table.
    pub tables: Vec<Vec<TableUpdate>>,
    pub dense: DenseGradient,
}

/// By dense share, in buffers that go back to the work's.
pub(crate) struct DenseGradient(Arc<Work>, Vec<Vec<f32>>);

impl DenseGradient {
    pub fn add(&mut self, other: Self, workers: &Workers) {
        self.1.iter_mut().zip(&other.1).for_each(|(sums, values)| workers.add(sums, values));
        other.into_bytes();
    }

    pub fn into_bytes(self) -> Vec<Bytes> {
        self.0
            .gradient_buffers
            .iter()
            .zip(self.1)
            .map(|(buffers, values)| buffers.lend(values))
            .collect()
    }
}

/// Reads what the servers answered for one batch, and gathers its gradients for each of them.
pub(crate) struct GradientCommunicator<'a> {
    work: &'a Arc<Work>,
    prepared: &'a Prepared,
    /// By group, then by table.
    rows: &'a [Vec<Tensor>],
    dense: &'a [DenseMessage],
    /// The numbers of the dense messages that the executor holds.
    loaded: &'a mut Vec<u64>,
    workers: &'a Workers,
    tables: Vec<Vec<TableUpdate>>,
    /// Each with how much of it has been written.
    shares: Vec<(Vec<f32>, usize)>,
}

impl<'a> GradientCommunicator<'a> {
    pub fn new(
        work: &'a Arc<Work>,
        prepared: &'a Prepared,
        rows: &'a [Vec<Tensor>],
        dense: &'a [DenseMessage],
        loaded: &'a mut Vec<u64>,
        workers: &'a Workers,
    ) -> Self {
        loaded.resize(dense.len(), 0);
        Self {
            work,
            prepared,
            rows,
            dense,
            loaded,
            workers,
            tables: vec![Vec::new(); rows.len()],
            shares: vec![(Vec::new(), 0); work.slices.len()],
        }
    }

    pub fn into_gradients(self) -> Gradients {
        let shares = self.shares.into_iter().map(|(mut dense, written)| {
            dense.truncate(written);
            dense
        });
        Gradients { tables: self.tables, dense: DenseGradient(self.work.clone(), shares.collect()) }
    }
}

impl Communicator for GradientCommunicator<'_> {
    fn recv(&mut self, weights: &mut [f32]) -> bool {
        let mut has_changed = false;
        for (message, loaded) in self.dense.iter().zip(self.loaded.iter_mut()) {
            if std::mem::replace(loaded, message.number) != message.number {
                self.work.place_dense(message, weights, self.workers);
                has_changed = true;
            }
        }
        has_changed
    }

    fn pull_sparse(&mut self, table: usize, rows: &mut [f32]) {
        let (keys, dim) = (self.prepared.keys(self.work, table), self.work.plan.tables[table].dim);
        for (group, tables) in self.rows.iter().enumerate() {
            let range = keys.range(group);
            tables[table].decode_into(&mut rows[range.start * dim..range.end * dim]);
        }
    }

    /// The program sends tables in their order, and parameters in theirs.
    fn send(&mut self, target: Target, gradient: &[f32]) {
        let examples = self.prepared.batch.rows as f32;
        let summed = |mean: &f32| mean * examples;
        match target {
            Target::Parameter(parameter) => {
                let (_, whole) = &self.work.plan.parameters[parameter];
                for (share, (dense, written)) in self.shares.iter_mut().enumerate() {
                    if dense.capacity() == 0 {
                        *dense = self.work.gradient_buffers[share].take();
                        dense.resize(self.work.dense_len(&[share]), 0.0);
                    }
                    for slice in
                        self.work.slices[share].iter().filter(|it| whole.contains(&it.start))
                    {
                        let values = &gradient[slice.start - whole.start..slice.end - whole.start];
                        let pair = (&mut dense[*written..][..values.len()], values);
                        self.workers.zip([pair], |sums, means| scale_into(means, examples, sums));
                        *written += values.len();
                    }
                }
            }
            Target::Table(table) => {
                let (keys, dim) =
                    (self.prepared.keys(self.work, table), self.work.plan.tables[table].dim);
                for (group, tables) in self.tables.iter_mut().enumerate() {
                    let range = keys.range(group);
                    let values = Tensor::encode(
                        gradient[range.start * dim..range.end * dim].iter().map(summed).collect(),
                        self.work.encodings.1,
                    );
                    tables.push(TableUpdate {
                        keys: keys.keys(group),
                        counts: keys.counts(group),
                        values: Some(values),
                    });
                }
            }
        }
    }

    fn update(&mut self, _: Target, _: Rule, _: &[f32]) {
        unreachable!("only geo programs keep their update ops");
    }

    fn all_finite(&self, values: &[f32]) -> bool {
        self.workers.all_finite(values)
    }
}
