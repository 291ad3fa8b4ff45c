//! Streams Paddle's saved sparse tables into a saved folder that `init_from` takes.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use flate2::bufread::MultiGzDecoder;
use oarlock_storage::saved::{Manifest, PartWriter, Row, RowWriter};
use oarlock_wire::Failure;

use super::Layout;
use super::shards::{files_in, shard_of, tables_in};
use crate::draft::{Draft, cannot};

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// Several times the widest row.
const MAX_LINE_BYTES: u64 = 4 << 20;
/// A repeated key is noticed if it is among this many, which bounds the memory.
const REMEMBERED_KEYS: usize = 3 << 20;
const ALLOW_PARTIAL: &str =
    "copy all of the table's files, or pass --partial to take these as they are";

pub struct ImportOptions {
    /// At least one.
    pub tables: Vec<TableChoice>,
    /// Whether shards may be missing, or keys lie in other shards than Paddle would put them.
    pub is_partial: bool,
}

pub struct TableChoice {
    /// Paddle's; not needed if there is only one.
    pub id: Option<usize>,
    pub name: String,
    pub layout: Layout,
}

/// `save` is a folder of numbered tables, or one of those. Returns each table's number of rows.
pub fn import(save: &Path, out: &Path, options: &ImportOptions) -> Result<Vec<u64>, Failure> {
    let folders = choose(save, &options.tables)?;
    let draft = Draft::of(&[out])?;
    let mut part = PartWriter::create(&draft.path(out), 0).map_err(Failure::other)?;
    let mut counts = Vec::new();
    for (index, (table, folder)) in options.tables.iter().zip(&folders).enumerate() {
        let (mut writer, mut rows) = (RowWriter::new(&mut part, index), 0);
        read_table(folder, table.layout, options.is_partial, |row| {
            rows += 1;
            writer.write(row).map_err(Failure::other)
        })?;
        writer.finish().map_err(Failure::other)?;
        counts.push(rows);
    }
    let manifest = Manifest {
        parent: None,
        tables: options.tables.iter().map(|table| table.layout.info(&table.name)).collect(),
        parameters: Vec::new(),
        parts: vec![part.finish().map_err(Failure::other)?],
        shards: Vec::new(),
        is_sorted: false,
        attachment: serde_json::Value::Null,
    };
    manifest.write(&draft.path(out)).map_err(Failure::other)?;
    draft.place(out).map(|()| counts)
}

/// Each choice's folder.
fn choose(save: &Path, choices: &[TableChoice]) -> Result<Vec<PathBuf>, Failure> {
    let place = save.display();
    if !save.is_dir() {
        return Err(Failure::usage(format!(
            "{place} is not a folder; give the one that Paddle saved to"
        )));
    }
    let mut tables = tables_in(save)?;
    if !files_in(save)?.is_empty() {
        let id = save.file_name().and_then(|name| name.to_str()?.parse().ok());
        tables = vec![(id.unwrap_or(0), save.to_owned())];
    }
    let ids = Vec::from_iter(tables.iter().map(|(id, _)| *id));
    let mut names = HashSet::new();
    let folder = |choice: &TableChoice| {
        let found =
            tables.iter().find(|(id, _)| choice.id.map_or(ids.len() == 1, |own| own == *id));
        match found {
            _ if !names.insert(choice.name.clone()) => {
                Err(format!("--table: two tables are named `{}`; rename one", choice.name))
            }
            Some((_, folder)) => Ok(folder.clone()),
            None if ids.is_empty() => Err(format!(
                "{place} holds no sparse table; give the folder that has files such as 000/part-000-00000.gz"
            )),
            None => Err(format!(
                "{place} has the sparse tables {ids:?}; name each that you want with --table ID=NAME"
            )),
        }
    };
    choices.iter().map(folder).collect::<Result<_, _>>().map_err(Failure::usage)
}

fn read_table(
    folder: &Path,
    layout: Layout,
    is_partial: bool,
    mut visit: impl FnMut(Row) -> Result<(), Failure>,
) -> Result<(), Failure> {
    let files = files_in(folder)?;
    if let Some([(_, first), (_, second)]) = files.array_windows().find(|[a, b]| a.0 == b.0) {
        let (first, second) = (first.display(), second.display());
        return Err(Failure::other(format!(
            "{first} and {second} are the same shard; keep the files of one save"
        )));
    }
    if let Some(gap) = (0..files.len()).find(|&shard| files[shard].0 != shard && !is_partial) {
        return Err(Failure::other(format!(
            "{} has no file for shard {gap}; {ALLOW_PARTIAL}",
            folder.display()
        )));
    }
    let (mut floats, mut seen) = (Vec::new(), HashSet::new());
    for (shard, path) in &files {
        // A key that is in its own shard's file is in no other.
        seen.retain(|_| is_partial);
        for_each_line(path, |number, line| {
            let fault = |problem| Failure::other(format!("{}:{number}: {problem}", path.display()));
            let row = layout.read(line, &mut floats).map_err(fault)?;
            let (key, shards) = (row.head.key, files.len());
            if !is_partial && shard_of(key, shards) != *shard {
                return Err(fault(format!(
                    "key {key} would not be in this file if the table had only these {shards} shards; {ALLOW_PARTIAL}"
                )));
            }
            let is_new =
                if seen.len() < REMEMBERED_KEYS { seen.insert(key) } else { !seen.contains(&key) };
            if is_new {
                visit(row)
            } else {
                Err(fault(format!("key {key} has two rows; remove one")))
            }
        })?;
    }
    Ok(())
}

/// Visits the lines that are not blank, with their numbers.
fn for_each_line(
    path: &Path,
    mut visit: impl FnMut(u64, &str) -> Result<(), Failure>,
) -> Result<(), Failure> {
    let mut file = BufReader::new(File::open(path).map_err(cannot("read", path))?);
    let is_packed = file.fill_buf().map_err(cannot("read", path))?.starts_with(&GZIP_MAGIC);
    let mut text: Box<dyn BufRead> = if is_packed {
        Box::new(BufReader::new(MultiGzDecoder::new(file)))
    } else {
        Box::new(file)
    };
    let mut line = Vec::new();
    for number in 1.. {
        line.clear();
        let read = text.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line);
        let len = read.map_err(cannot(if is_packed { "unpack" } else { "read" }, path))?;
        if len == 0 {
            break;
        }
        let is_ended = line.ends_with(b"\n");
        let row = str::from_utf8(&line).ok().filter(|_| is_ended || (len as u64) < MAX_LINE_BYTES);
        let row = row.ok_or_else(|| {
            Failure::other(format!(
                "{}:{number}: this is not a line of ASCII text as Paddle saves it",
                path.display()
            ))
        })?;
        let row = row.trim_start_matches('\u{feff}').trim_ascii();
        if !row.is_empty() {
            visit(number, row)?;
            if !is_ended {
                tracing::warn!(
                    "{} does not end with a line break, so it may have been cut short",
                    path.display()
                );
            }
        }
    }
    Ok(())
}
