//! Rows of a table that have been turned into inputs column by column, and wait for their batches.

use std::collections::HashMap;

use crate::Column;

/// Few enough that the rows being laid out stay cached.
pub(crate) const TILE_ROWS: usize = 32;

/// One label's or feature's part of some rows.
#[derive(Default)]
pub(crate) struct EncodedColumn {
    /// The same number for each row.
    pub floats: Vec<f32>,
    /// None for a label.
    pub keys: Vec<u64>,
    /// Where each row's keys end, or nothing while each has had one.
    ends: Vec<u32>,
    pub rows: usize,
    /// Each bad row, with what is wrong. It has floats and a key all the same.
    pub problems: Vec<(usize, String)>,
}

/// Laid out row by row, since a shuffled lane takes them one at a time.
#[derive(Default)]
pub(crate) struct Encoded {
    /// A row's labels, and then its dense input.
    floats: Vec<f32>,
    width: usize,
    /// A row has one for each feature. For a list it is the start in `listed`, and above 32 bits the end.
    keys: Vec<u64>,
    is_list: Vec<bool>,
    listed: Vec<u64>,
    problems: HashMap<usize, String>,
}

impl EncodedColumn {
    /// For a feature, whose keys have been pushed.
    #[inline]
    pub fn end_row(&mut self) {
        self.rows += 1;
        if self.keys.len() > self.rows {
            self.ends.extend(self.ends.len() as u32 + 1..self.rows as u32);
            self.ends.push(self.keys.len() as u32);
        }
    }

    /// Likewise for so many rows, of one key each.
    pub fn end_rows(&mut self, rows: usize) {
        self.rows += rows;
        if self.keys.len() > self.rows {
            self.ends.extend((self.keys.len() - rows) as u32 + 1..=self.keys.len() as u32);
        }
    }
}

impl Encoded {
    /// `columns` are the `labels`, and then the features.
    pub fn new(mut columns: Vec<EncodedColumn>, labels: usize, rows: usize) -> Encoded {
        let mut encoded = Encoded::default();
        for column in columns.iter_mut().rev() {
            encoded.problems.extend(column.problems.drain(..));
        }
        for column in &mut columns[labels..] {
            encoded.is_list.push(!column.ends.is_empty());
            if !column.ends.is_empty() {
                let (base, mut start) = (encoded.listed.len() as u64, 0);
                encoded.listed.append(&mut column.keys);
                column.keys.extend(column.ends.iter().map(|&end| {
                    (base + u64::from(std::mem::replace(&mut start, end)))
                        | (base + u64::from(end)) << 32
                }));
            }
        }
        encoded.floats = by_rows(Vec::from_iter(columns.iter().map(|it| &it.floats[..])), rows);
        encoded.keys = by_rows(Vec::from_iter(columns.iter().map(|it| &it.keys[..])), rows);
        Encoded { width: encoded.floats.len() / rows.max(1), ..encoded }
    }

    #[inline]
    pub fn row(&self, row: usize) -> (&[f32], &[u64]) {
        let features = self.is_list.len();
        (&self.floats[row * self.width..][..self.width], &self.keys[row * features..][..features])
    }

    /// What is wrong with the row, if anything.
    #[inline]
    pub fn problem(&self, row: usize) -> Option<&String> {
        if self.problems.is_empty() { None } else { self.problems.get(&row) }
    }
}

/// Appends up to [`TILE_ROWS`] rows, each of which is at this place among its own, a column at a time.
/// `dense` is empty if no feature is a number.
pub(crate) fn push_rows(
    rows: &[(&Encoded, usize)],
    (labels, dense, sparse): (&mut [Column], &mut [Column], &mut [Column]),
) {
    let mut tile = [&[][..]; TILE_ROWS];
    for (&(encoded, row), own_keys) in rows.iter().zip(&mut tile) {
        let (floats, keys) = encoded.row(row);
        let (own, rest) = floats.split_at(labels.len());
        labels.iter_mut().zip(own).for_each(|(column, &label)| column.floats_mut().push(label));
        dense.iter_mut().for_each(|column| column.floats_mut().extend_from_slice(rest));
        *own_keys = keys;
    }
    let has_lists = rows.iter().any(|(encoded, _)| !encoded.listed.is_empty());
    for (feature, column) in sparse.iter_mut().enumerate() {
        let (offsets, keys) = column.ids_mut();
        if !has_lists || rows.iter().all(|(encoded, _)| !encoded.is_list[feature]) {
            offsets.extend(keys.len() as u32 + 1..(keys.len() + rows.len()) as u32 + 1);
            keys.extend(tile[..rows.len()].iter().map(|row| row[feature]));
            continue;
        }
        for ((encoded, _), row) in rows.iter().zip(tile) {
            let key = row[feature];
            match encoded.is_list[feature] {
                true => keys.extend(&encoded.listed[key as u32 as usize..(key >> 32) as usize]),
                false => keys.push(key),
            }
            offsets.push(keys.len() as u32);
        }
    }
}

/// Each column has a whole number of values for each row.
fn by_rows<T: Copy + Default>(mut columns: Vec<&[T]>, rows: usize) -> Vec<T> {
    columns.retain(|column| !column.is_empty());
    let total: usize = columns.iter().map(|column| column.len()).sum();
    let mut table = Vec::with_capacity(total);
    for first in (0..rows).step_by(TILE_ROWS).filter(|_| total > 0) {
        let (start, width, mut place) = (table.len(), total / rows, 0);
        table.resize(start + TILE_ROWS.min(rows - first) * width, T::default());
        for column in &columns {
            let (own, tile) = (column.len() / rows, table[start..].chunks_exact_mut(width));
            match own {
                1 => tile.zip(&column[first..]).for_each(|(row, &value)| row[place] = value),
                _ => (tile.zip(column[first * own..].chunks_exact(own)))
                    .for_each(|(row, values)| row[place..place + own].copy_from_slice(values)),
            }
            place += own;
        }
    }
    table
}
