use std::sync::Arc;

use bytes::Bytes;
use oarlock_compute::{Communicator, Target};
use oarlock_graph::Rule;
use oarlock_wire::proto::{TableUpdate, Tensor};

use crate::prepared::Prepared;
use crate::work::Work;

/// One server's dense slices, numbered so that a worker can tell that it already has them.
#[derive(Clone, Default)]
pub(crate) struct DenseMessage {
    pub number: u64,
    pub bytes: Bytes,
}

/// One batch's, summed over its examples.
pub(crate) struct Gradients {
    /// By server, then by table.
    pub tables: Vec<Vec<TableUpdate>>,
    pub dense: DenseGradient,
}

/// By server, in buffers that go back to the work's.
pub(crate) struct DenseGradient(Arc<Work>, Vec<Vec<f32>>);

impl DenseGradient {
    pub fn add(&mut self, other: Self) {
        for (sums, values) in self.1.iter_mut().zip(&other.1) {
            sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += value);
        }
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
    /// By server, then by table.
    rows: &'a [Vec<Tensor>],
    dense: &'a [DenseMessage],
    /// The numbers of the dense messages that the executor holds.
    loaded: &'a mut Vec<u64>,
    updates: Vec<(Vec<TableUpdate>, Vec<f32>)>,
}

impl<'a> GradientCommunicator<'a> {
    pub fn new(
        work: &'a Arc<Work>,
        prepared: &'a Prepared,
        rows: &'a [Vec<Tensor>],
        dense: &'a [DenseMessage],
        loaded: &'a mut Vec<u64>,
    ) -> Self {
        loaded.resize(work.servers(), 0);
        Self {
            work,
            prepared,
            rows,
            dense,
            loaded,
            updates: vec![Default::default(); work.servers()],
        }
    }

    pub fn into_gradients(self) -> Gradients {
        let (tables, dense) = self.updates.into_iter().unzip();
        Gradients { tables, dense: DenseGradient(self.work.clone(), dense) }
    }
}

impl Communicator for GradientCommunicator<'_> {
    fn recv(&mut self, weights: &mut [f32]) -> bool {
        let mut has_changed = false;
        for (server, (message, loaded)) in self.dense.iter().zip(self.loaded.iter_mut()).enumerate()
        {
            if std::mem::replace(loaded, message.number) != message.number {
                self.work.place_dense(server, &message.bytes, weights);
                has_changed = true;
            }
        }
        has_changed
    }

    fn pull_sparse(&mut self, table: usize, rows: &mut [f32]) {
        let (keys, dim) = (self.prepared.keys(self.work, table), self.work.plan.tables[table].dim);
        for (server, tables) in self.rows.iter().enumerate() {
            let range = keys.range(server);
            tables[table].decode_into(&mut rows[range.start * dim..range.end * dim]);
        }
    }

    /// The program sends tables in their order, and parameters in theirs.
    fn send(&mut self, target: Target, gradient: &[f32]) {
        let examples = self.prepared.batch.rows as f32;
        let summed = |mean: &f32| mean * examples;
        for (server, (tables, dense)) in self.updates.iter_mut().enumerate() {
            match target {
                Target::Parameter(parameter) => {
                    let (_, whole) = &self.work.plan.parameters[parameter];
                    if dense.capacity() == 0 {
                        *dense = self.work.gradient_buffers[server].take();
                        dense.clear();
                    }
                    dense.reserve_exact(self.work.dense_len(server) - dense.len());
                    for slice in
                        self.work.slices[server].iter().filter(|slice| whole.contains(&slice.start))
                    {
                        dense.extend(
                            gradient[slice.start - whole.start..slice.end - whole.start]
                                .iter()
                                .map(summed),
                        );
                    }
                }
                Target::Table(table) => {
                    let (keys, dim) =
                        (self.prepared.keys(self.work, table), self.work.plan.tables[table].dim);
                    let range = keys.range(server);
                    let values = Tensor::encode(
                        gradient[range.start * dim..range.end * dim].iter().map(summed).collect(),
                        self.work.encodings.1,
                    );
                    tables.push(TableUpdate {
                        keys: keys.keys(server),
                        counts: keys.counts(server),
                        values: Some(values),
                    });
                }
            }
        }
    }

    fn update(&mut self, _: Target, _: Rule, _: &[f32]) {
        unreachable!("only geo programs keep their update ops");
    }
}
