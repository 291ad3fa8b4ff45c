//! The digest and the totals of a saved folder.

use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use super::{Saved, SavedError, Stage};
use oarlock_table::mix;

/// What `inspect` reports.
#[derive(Debug, PartialEq)]
pub struct Contents {
    /// Of all weights, whatever their order in the files and however many servers wrote them.
    pub digest: u128,
    pub tables: Vec<TableTotals>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct TableTotals {
    pub rows: u64,
    /// Of the rows, those that have not widened.
    pub narrow_rows: u64,
    /// Keys that are being counted towards admission.
    pub candidates: u64,
    /// Rounded, if they have decayed.
    pub shows: u64,
    pub clicks: u64,
}

impl Saved {
    /// Reads and checks every byte.
    pub fn contents(&self) -> Result<Contents, SavedError> {
        let manifest = self.manifest();
        let seeds: Vec<u64> =
            manifest.parameters.iter().map(|info| xxh3_64(info.name.as_bytes())).collect();
        // A sum of hashes, one for each dense weight and each row, does not depend on their order.
        let mut digest = 0_u128;
        let mut add = |name_hash: u64, place: u64, weights: &[f32]| {
            let seed = mix(name_hash ^ mix(place));
            digest = digest.wrapping_add(xxh3_128_with_seed(bytemuck::cast_slice(weights), seed));
        };
        self.read_blocks(
            0..self.manifests().count(),
            |_, header| header.stage().is_none(),
            |origin, header, floats| {
                if origin.age == 0 && header.plane == 0 {
                    (header.offset..)
                        .zip(floats.chunks(1))
                        .for_each(|(at, weight)| add(seeds[header.index as usize], at, weight));
                }
                Ok(())
            },
        )?;
        let mut tables = vec![TableTotals::default(); manifest.tables.len()];
        for (index, (info, totals)) in manifest.tables.iter().zip(&mut tables).enumerate() {
            let name_hash = xxh3_64(info.name.as_bytes());
            // In fixed point, whose sums do not depend on their order.
            let (mut weights, mut sums) = (vec![0.0; info.dim], [1_u128 << 31; 2]);
            self.for_each_row(index, |row| {
                if row.stage == Stage::Bare {
                    totals.candidates += u64::from(row.head.show > 0.0);
                    return;
                }
                row.fill(&mut weights);
                add(name_hash, row.head.key, &weights);
                totals.rows += 1;
                totals.narrow_rows += u64::from(row.stage == Stage::Narrow);
                for (sum, count) in sums.iter_mut().zip([row.head.show, row.head.click]) {
                    *sum = sum.saturating_add((count * (1_u64 << 32) as f64) as u128);
                }
            })?;
            [totals.shows, totals.clicks] =
                sums.map(|sum| (sum >> 32).try_into().unwrap_or(u64::MAX));
        }
        Ok(Contents { digest, tables })
    }
}
