//! Gives rows one another's values in one column, to show what a model gets from it.

use std::ops::Range;

use crate::features::Schema;
use crate::{Batch, Column, Features, InputKind};

impl Features {
    /// The columns, slots and crosses that a model may learn from.
    pub fn permutable(&self) -> Vec<String> {
        let is_feature = |kind| match kind {
            InputKind::Dense { .. } => !self.reads_tables(),
            kind => kind == InputKind::Sparse,
        };
        self.inputs().into_iter().filter(|it| is_feature(it.kind)).map(|it| it.name).collect()
    }

    /// Each row gets the next one's values in that column. Shuffled rows so get any row's.
    pub fn permute(&self, batch: &mut Batch, name: &str) {
        for (input, column) in self.inputs().iter().zip(&mut batch.columns) {
            match (column, input.kind, &self.saved.schema) {
                (Column::Floats(values), InputKind::Dense { width }, Schema::Csv(schema)) => {
                    rotate(values, width, schema.dense_range(name))
                }
                _ if input.name != name => {}
                (Column::Floats(values), InputKind::Dense { width }, _) => {
                    rotate(values, width, 0..width)
                }
                (Column::Ids { offsets, keys, weights }, ..) if batch.rows > 0 => {
                    let first = offsets.remove(1);
                    offsets[1..].iter_mut().for_each(|end| *end -= first);
                    offsets.push(keys.len() as u32);
                    keys.rotate_left(first as usize);
                    if !weights.is_empty() {
                        weights.rotate_left(first as usize);
                    }
                }
                _ => {}
            }
        }
    }
}

fn rotate(values: &mut [f32], width: usize, part: Range<usize>) {
    for row in 1..values.len() / width {
        part.clone().for_each(|at| values.swap((row - 1) * width + at, row * width + at));
    }
}
