//! Weights that a warm start takes into another form. An embedding may be a table in one model and a
//! parameter in the next, and Paddle's servers save all parameters as one. No optimizer state comes along.

use oarlock_table::Head;

use super::block::Header;
use super::restore::restore_dense;
use super::{Conversion, Held, Row, Saved, SavedError, Stage, Weights};

const ROWS_AT_ONCE: usize = 4096;

impl Saved {
    /// The weights of one parameter.
    pub fn parameter(&self, index: usize) -> Result<Vec<f32>, SavedError> {
        let mut values = vec![0.0; self.manifest().parameters[index].len];
        let wanted = |_, header: &Header| header.plane == 0 && header.index as usize == index;
        self.read_blocks(0..1, wanted, |_, header, floats| {
            let to = values.iter_mut().skip(header.offset as usize);
            to.zip(floats).for_each(|(to, from)| *to = *from);
            Ok(())
        })?;
        Ok(values)
    }

    pub(super) fn convert(&self, held: &mut Held, all: &[Conversion]) -> Result<(), SavedError> {
        for conversions in all.chunk_by(|a, b| a.from == b.from) {
            let values = match conversions[0].from {
                Weights::Parameter(index) => self.parameter(index)?,
                Weights::Table(_) => Vec::new(),
            };
            for &Conversion { from, start, to } in conversions {
                match (from, to) {
                    (Weights::Table(table), Weights::Parameter(to)) => {
                        self.lay_out(held, table, to)?
                    }
                    (_, Weights::Parameter(to)) => put(held, to, &values[start..]),
                    (_, Weights::Table(to)) => insert_rows(held, to, &values)?,
                }
            }
        }
        Ok(())
    }

    /// Keys that the table never met get the values that it would have predicted with.
    fn lay_out(&self, held: &mut Held, table: usize, parameter: usize) -> Result<(), SavedError> {
        let info = &self.manifest().tables[table];
        let own = held.dense.iter().filter(|slice| slice.parameter == parameter);
        let end = own.map(|slice| slice.offset + slice.weights.len()).max().unwrap_or(0);
        let mut values = vec![0.0; end.next_multiple_of(info.dim)];
        (0..).zip(values.chunks_mut(info.dim)).for_each(|(key, row)| info.init.row(key, row));
        self.for_each_row(table, |row| {
            let key = usize::try_from(row.head.key).ok().filter(|_| row.stage != Stage::Bare);
            key.and_then(|key| values.chunks_mut(info.dim).nth(key))
                .into_iter()
                .for_each(|to| row.fill(to));
        })?;
        put(held, parameter, &values);
        Ok(())
    }
}

fn put(held: &mut Held, parameter: usize, values: &[f32]) {
    for slice in held.dense.iter_mut().filter(|slice| slice.parameter == parameter) {
        restore_dense(slice, &Header::default(), values);
    }
}

fn insert_rows(held: &mut Held, table: usize, values: &[f32]) -> Result<(), SavedError> {
    let rows = (0..).zip(values.chunks_exact(held.tables[table].spec().dim));
    for (count, (key, floats)) in rows.filter(|&(key, _)| held.shards.has_key(key)).enumerate() {
        held.tables[table].restore(Row {
            head: Head::counted(key, 0, 0),
            stage: Stage::Full,
            floats,
        })?;
        if count % ROWS_AT_ONCE == 0 {
            (held.make_room)(held.tables)?;
        }
    }
    (held.make_room)(held.tables)
}
