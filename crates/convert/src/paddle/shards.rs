//! Which files make a table, and which of them holds a key.

use std::fs;
use std::path::{Path, PathBuf};

use oarlock_wire::Failure;

use crate::draft::cannot;

pub(super) fn shard_of(key: u64, shards: usize) -> usize {
    (key % shards as u64) as usize
}

pub(super) fn table_folder(table: usize) -> String {
    format!("{table:03}")
}

/// Every server but the last ones has the same number of shards.
pub(super) fn file_name(shard: usize, shards: usize, servers: usize) -> String {
    format!("part-{:03}-{shard:05}", shard / shards.div_ceil(servers))
}

/// The sparse files in a folder with their shards' numbers, in that order. A dense table's files
/// have one number in their names, and are not among them.
pub(super) fn files_in(folder: &Path) -> Result<Vec<(usize, PathBuf)>, Failure> {
    numbered(folder, |name| {
        let numbers = name.strip_suffix(".gz").unwrap_or(name).strip_prefix("part-")?;
        let (server, shard) = numbers.split_once('-')?;
        server.parse::<usize>().ok().and(shard.parse().ok())
    })
}

/// The folders of a save's sparse tables, with their ids.
pub(super) fn tables_in(save: &Path) -> Result<Vec<(usize, PathBuf)>, Failure> {
    let mut tables = Vec::new();
    for (id, folder) in numbered(save, |name| name.parse().ok())? {
        if folder.is_dir() && !files_in(&folder)?.is_empty() {
            tables.push((id, folder));
        }
    }
    Ok(tables)
}

/// For each dense table in order of id, its files with their servers' numbers.
pub(super) fn dense_tables_in(save: &Path) -> Result<Vec<Vec<(usize, PathBuf)>>, Failure> {
    let server_in =
        |name: &str| name.strip_suffix(".gz").unwrap_or(name).strip_prefix("part-")?.parse().ok();
    let folders = numbered(save, |name| name.parse().ok())?.into_iter().filter(|it| it.1.is_dir());
    let tables = folders.map(|(_, folder)| numbered(&folder, server_in));
    tables.filter(|files| !files.as_ref().is_ok_and(Vec::is_empty)).collect()
}

fn numbered(
    folder: &Path,
    number_in: impl Fn(&str) -> Option<usize>,
) -> Result<Vec<(usize, PathBuf)>, Failure> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).map_err(cannot("list", folder))? {
        let entry = entry.map_err(cannot("list", folder))?;
        found.extend(entry.file_name().to_str().and_then(&number_in).map(|n| (n, entry.path())));
    }
    found.sort();
    Ok(found)
}
