//! Runs a saved model's inference program in this process, with no server.

use std::path::Path;
use std::sync::Arc;

use oarlock_compute::{Communicator, Executor, Target};
use oarlock_data::{Batch, Cursor, Dataset, LanePlan, LaneReader};
use oarlock_graph::{Distribution, Optimizer, Program, Rule, VarKind};
use oarlock_metrics::Scored;
use oarlock_table::saved::{Held, Saved, SavedError};
use oarlock_table::{DenseSlice, Init, KeyIndex, SparseTable, Spec, Workers};
use oarlock_wire::Failure;
use oarlock_wire::tensor::from_bytes;

use crate::prepared::{Fed, Prepared};
use crate::{Reading, Work, scoring};

const BATCH_SIZE: usize = 512;

pub struct Predictor {
    program: Program,
    table_shapes: Vec<(String, usize)>,
    dense: Vec<DenseSlice>,
    tables: Vec<SparseTable>,
}

impl Predictor {
    /// Reads all of the weights into memory. `folder` is where `saved` lies.
    pub fn load(folder: &Path, saved: &Saved, program: Program) -> Result<Self, SavedError> {
        let manifest = saved.manifest();
        program.verify().map_err(|error| SavedError::damaged(folder, error))?;
        let declared =
            program.vars_of(VarKind::Parameter).map(|(name, def)| (name, def.shape.width()));
        if !declared.eq(manifest.parameters.iter().map(|info| (&info.name, info.len))) {
            return Err(SavedError::damaged(
                folder,
                "its program and its weights are of different models",
            ));
        }
        let (zeros, stateless) =
            (Init::new(Distribution::Constant(0.0), 0, ""), Rule::from(Optimizer::sgd(0.0)));
        let mut dense: Vec<_> = (0..)
            .zip(&manifest.parameters)
            .map(|(index, info)| DenseSlice::new(index, 0, info.len, &zeros, None))
            .collect();
        let mut tables: Vec<_> = manifest
            .tables
            .iter()
            .map(|info| SparseTable::new(Spec::new(info.dim, stateless, info.init.clone(), None)))
            .collect();
        saved.restore(Held::whole(&mut dense, &mut tables))?;
        let table_shapes =
            manifest.tables.iter().map(|info| (info.name.clone(), info.dim)).collect();
        Ok(Self { program, table_shapes, dense, tables })
    }

    /// Gives `visit` each batch with its outputs, in the order of the rows.
    pub fn predict<E: From<Failure>>(
        &self,
        dataset: Arc<Dataset>,
        mut visit: impl FnMut(&Batch, &[Scored]) -> Result<(), E>,
    ) -> Result<(), E> {
        let reading =
            Reading { batch_size: BATCH_SIZE, seed: 0, shuffle: false, skip_bad_rows: false };
        let work = Work::new(
            self.program.clone(),
            &self.table_shapes,
            1,
            dataset.clone(),
            reading,
            false,
        )?;
        let plan = LanePlan {
            lane: 0,
            lanes: 1,
            batch_size: BATCH_SIZE,
            seed: 0,
            shuffle: false,
            skip_bad_rows: false,
        };
        let (mut reader, mut executor) =
            (LaneReader::new(dataset, plan, Cursor::default()), Executor::new(work.plan.clone()));
        let (mut prepared, mut index, mut has_weights) =
            (Prepared::default(), KeyIndex::default(), false);
        loop {
            prepared.read(&work, &mut reader, &mut index)?;
            if prepared.batch.rows == 0 {
                return Ok(());
            }
            let feed = Fed(&work, &prepared);
            executor
                .run(
                    &feed,
                    &mut InMemory { predictor: self, feed: &feed, has_weights: &mut has_weights },
                )
                .map_err(Failure::other)?;
            let groups = scoring::groups(&feed);
            visit(&prepared.batch, &Vec::from_iter(scoring::outputs(&executor, &feed, &groups)))?;
        }
    }
}

struct InMemory<'a> {
    predictor: &'a Predictor,
    feed: &'a Fed<'a>,
    has_weights: &'a mut bool,
}

impl Communicator for InMemory<'_> {
    fn recv(&mut self, weights: &mut [f32]) {
        if !std::mem::replace(self.has_weights, true) {
            let saved = self.predictor.dense.iter().flat_map(|slice| &slice.weights);
            weights.iter_mut().zip(saved).for_each(|(weight, saved)| *weight = *saved);
        }
    }

    fn pull_sparse(&mut self, table: usize, rows: &mut [f32]) {
        let (keys, table) =
            (self.feed.1.keys(self.feed.0, table).keys(0), &self.predictor.tables[table]);
        table.pull(
            &Workers::default(),
            &from_bytes(&keys).unwrap_or_default(),
            table.spec().dim,
            rows,
        );
    }

    // A saved program cannot hold the ops that would call these.
    fn send(&mut self, _: Target, _: &[f32]) {}

    fn update(&mut self, _: Target, _: Rule, _: &[f32]) {}
}
