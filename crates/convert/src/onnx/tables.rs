//! The tables as one safetensors file. The `safetensors` crate wants each tensor whole in memory,
//! and here only the keys are.

use std::io::{self, Write};

use oarlock_storage::saved::{Mapped, Rows, Saved, Stage};
use serde_json::{Map, json};

const FLOATS_AT_ONCE: usize = 1 << 20;

/// For each table, `NAME.keys` in ascending order and `NAME.weights` with a row for each.
pub(super) fn write(saved: &Saved, weights: &Mapped, out: &mut impl Write) -> io::Result<()> {
    let infos = &saved.manifest().tables;
    let mut keys = vec![Vec::new(); infos.len()];
    for (table, keys) in keys.iter_mut().enumerate() {
        saved
            .for_each_row(table, |row| {
                keys.extend((row.stage != Stage::Bare).then_some(row.head.key))
            })
            .map_err(io::Error::other)?;
        keys.sort_unstable();
    }

    // All keys come first, which keeps them aligned.
    let (mut header, mut end) = (Map::new(), 0);
    let mut declare = |name: String, dtype: &str, size: usize, shape: &[usize]| {
        let start = end;
        end += size * shape.iter().product::<usize>();
        header
            .insert(name, json!({ "dtype": dtype, "shape": shape, "data_offsets": [start, end] }));
    };
    for (info, keys) in infos.iter().zip(&keys) {
        declare(format!("{}.keys", info.name), "U64", 8, &[keys.len()]);
    }
    for (info, keys) in infos.iter().zip(&keys) {
        declare(format!("{}.weights", info.name), "F32", 4, &[keys.len(), info.dim]);
    }
    let mut header = serde_json::to_vec(&header)?;
    header.resize(header.len().next_multiple_of(8), b' ');
    out.write_all(&(header.len() as u64).to_le_bytes())?;
    out.write_all(&header)?;

    keys.iter().try_for_each(|keys| out.write_all(bytemuck::cast_slice(keys)))?;
    let mut rows = Vec::new();
    for (table, (info, keys)) in infos.iter().zip(&keys).enumerate() {
        for keys in keys.chunks(FLOATS_AT_ONCE / info.dim) {
            rows.resize(keys.len() * info.dim, 0.0);
            weights.pull(table, keys, &mut rows).map_err(io::Error::other)?;
            out.write_all(bytemuck::cast_slice(&rows))?;
        }
    }
    Ok(())
}
