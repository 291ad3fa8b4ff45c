//! Fills a server's weights from a saved folder: all of a checkpoint, or what a warm start takes.

use std::collections::BTreeSet;

use super::block::{Header, SCALARS};
use super::reader::Origin;
use super::{Destination, Manifest, Row, Saved, SavedError, Selection};
use oarlock_table::{DenseSlice, ShardSet, SparseTable};

/// One server's weights.
pub struct Held<'a> {
    pub shards: ShardSet,
    pub dense: &'a mut [DenseSlice],
    pub tables: &'a mut [SparseTable],
    /// Called after each block of rows, to keep them within a memory limit.
    pub make_room: &'a MakeRoom<'a>,
}

type MakeRoom<'a> = dyn Fn(&mut [SparseTable]) -> Result<(), SavedError> + 'a;

impl<'a> Held<'a> {
    /// All of a model, in one process and without a limit.
    pub fn whole(dense: &'a mut [DenseSlice], tables: &'a mut [SparseTable]) -> Self {
        Self { shards: ShardSet::even(0, 1), dense, tables, make_room: &|_| Ok(()) }
    }
}

impl Saved {
    /// Fills what a server holds of this same model, however many servers wrote the files.
    pub fn restore(&self, mut held: Held) -> Result<(), SavedError> {
        let manifest = self.manifest();
        let other_model = |difference: &str| SavedError::OtherModel {
            path: self.folder().into(),
            difference: difference.into(),
        };
        let own = held.tables.iter().map(|table| table.spec().info("", true));
        if !own
            .map(|info| (info.dim, info.state))
            .eq(manifest.tables.iter().map(|info| (info.dim, info.state)))
        {
            return Err(other_model("its tables or their optimizer differ"));
        }
        let all =
            |len| (0..len).map(|index| Some(Destination { index, with_state: true })).collect();
        let selection = Selection {
            tables: all(manifest.tables.len()),
            parameters: all(manifest.parameters.len()),
            conversions: Vec::new(),
        };
        let floats: usize =
            held.dense.iter().map(|slice| slice.weights.len() + slice.state.len()).sum();
        if self.load(&mut held, &selection, |_| {})? == floats {
            Ok(())
        } else {
            Err(other_model("its dense parameters or their optimizer differ"))
        }
    }

    /// Starts another run from the selected weights. None of its rows has been published.
    pub fn warm_start(&self, mut held: Held, selection: &Selection) -> Result<(), SavedError> {
        self.load(&mut held, selection, |row| row.head.marks = 0)?;
        self.convert(&mut held, &selection.conversions)
    }

    /// Returns how many dense floats it set.
    fn load(
        &self,
        held: &mut Held,
        selection: &Selection,
        edit: impl Fn(&mut Row),
    ) -> Result<usize, SavedError> {
        let Held { shards, dense, tables, make_room } = held;
        let parts_of = |manifest: &Manifest| {
            BTreeSet::from_iter(shards.shards().map(|shard| manifest.part_of(shard)))
        };
        let parts = Vec::from_iter(self.manifests().map(parts_of));
        let destination = |header: &Header| {
            let list =
                if header.stage().is_some() { &selection.tables } else { &selection.parameters };
            list.get(header.index as usize).copied().flatten()
        };
        let spans: Vec<_> = dense
            .iter()
            .map(|slice| {
                (slice.parameter, slice.offset as u64, (slice.offset + slice.weights.len()) as u64)
            })
            .collect();
        let wanted = |origin: Origin, header: &Header| {
            let Some(to) = destination(header) else { return false };
            if header.stage().is_some() {
                return parts[origin.age].contains(&origin.server);
            }
            let is_held = |&(parameter, start, end): &(usize, u64, u64)| {
                let overlaps =
                    header.offset < end && start < header.offset.saturating_add(header.len / 4);
                parameter == to.index && (overlaps || header.plane == SCALARS)
            };
            origin.age == 0 && (header.plane == 0 || to.with_state) && spans.iter().any(is_held)
        };
        let mut restored = 0;
        self.read_blocks((0..self.manifests().count()).rev(), wanted, |_, header, floats| {
            let Some(to) = destination(header) else { return Ok(()) };
            let Some(stage) = header.stage() else {
                let slices = dense.iter_mut().filter(|slice| slice.parameter == to.index);
                restored += slices.map(|slice| restore_dense(slice, header, floats)).sum::<usize>();
                return Ok(());
            };
            let info = &self.manifest().tables[header.index as usize];
            for mut row in info.rows(stage, floats).filter(|row| shards.has_key(row.head.key)) {
                if !to.with_state {
                    row.floats = &row.floats[..info.weights(stage)];
                }
                edit(&mut row);
                tables[to.index].restore(row)?;
            }
            make_room(tables)
        })?;
        Ok(restored)
    }
}

/// Copies the part of a dense block that falls in `slice`, and returns how many floats that was.
pub(super) fn restore_dense(slice: &mut DenseSlice, header: &Header, floats: &[f32]) -> usize {
    let (len, planes) = (slice.weights.len(), slice.state.len() - slice.scalars());
    let (target, first) = match header.plane {
        0 => (Some(&mut slice.weights[..]), slice.offset),
        SCALARS => (Some(&mut slice.state[planes..]), 0),
        plane => (slice.state[..planes].chunks_mut(len).nth(plane as usize - 1), slice.offset),
    };
    let offset = header.offset as usize;
    let to = target
        .and_then(|target| target.get_mut(offset.saturating_sub(first)..))
        .unwrap_or_default();
    let from = floats.get(first.saturating_sub(offset)..).unwrap_or_default();
    let copied = to.len().min(from.len());
    to[..copied].copy_from_slice(&from[..copied]);
    copied
}
