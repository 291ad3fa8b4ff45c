//! Streams what Paddle has saved into a folder that `init_from` takes.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use oarlock_storage::saved::{Manifest, ParameterInfo, PartWriter, Row, RowWriter};
use oarlock_wire::Failure;

use super::lines::for_each_line;
use super::shards::{files_in, shard_of, tables_in};
use super::{Layout, dense};
use crate::draft::Draft;

/// A repeated key is noticed if it is among this many, which bounds the memory.
const REMEMBERED_KEYS: usize = 3 << 20;
const ALLOW_PARTIAL: &str =
    "copy all of the table's files, or pass --partial to take these as they are";

pub struct ImportOptions {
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

pub struct Imported {
    /// Of each table.
    pub rows: Vec<u64>,
    pub parameters: Vec<ParameterInfo>,
}

/// `save` is a folder of Fleet's, one table's folder in it, or the path that `static.save` was given.
pub fn import(save: &Path, out: &Path, options: &ImportOptions) -> Result<Imported, Failure> {
    let (folders, parameters) = match dense::static_file(save) {
        Some(file) if options.tables.is_empty() => (Vec::new(), dense::of_static(&file)?),
        Some(file) => {
            return Err(Failure::usage(format!(
                "{} has its embeddings by name, as dense weights; leave out --dim and --rule",
                file.display()
            )));
        }
        None => (choose(save, &options.tables)?, dense::of_fleet(save)?),
    };
    let is_table = |name: &String| options.tables.iter().any(|table| table.name == *name);
    let parameters = Vec::from_iter(parameters.into_iter().filter(|(name, _)| !is_table(name)));
    if folders.is_empty() && parameters.is_empty() {
        return Err(Failure::usage(format!(
            "{} holds no weights; give a folder that Fleet saved to, or a .pdparams file",
            save.display()
        )));
    }
    let draft = Draft::of(&[out])?;
    let mut part = PartWriter::create(&draft.path(out), 0).map_err(Failure::other)?;
    for (index, (_, values)) in parameters.iter().enumerate() {
        part.write_parameter(index, values).map_err(Failure::other)?;
    }
    let info = |(name, values): (String, Vec<f32>)| ParameterInfo { name, len: values.len() };
    let parameters = Vec::from_iter(parameters.into_iter().map(info));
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
        parameters: parameters.clone(),
        parts: vec![part.finish().map_err(Failure::other)?],
        shards: Vec::new(),
        is_sorted: false,
        compact: None,
        attachment: serde_json::Value::Null,
    };
    manifest.write(&draft.path(out)).map_err(Failure::other)?;
    draft.place(out).map(|()| Imported { rows: counts, parameters })
}

/// Each choice's folder.
fn choose(save: &Path, choices: &[TableChoice]) -> Result<Vec<PathBuf>, Failure> {
    let place = save.display();
    if !save.is_dir() {
        return Err(Failure::usage(format!(
            "{place} is not a folder or a .pdparams file; give what Fleet or `static.save` saved"
        )));
    }
    let mut tables = tables_in(save)?;
    if !files_in(save)?.is_empty() {
        let id = save.file_name().and_then(|name| name.to_str()?.parse().ok());
        tables = vec![(id.unwrap_or(0), save.to_owned())];
    }
    let ids = Vec::from_iter(tables.iter().map(|(id, _)| *id));
    if choices.is_empty() && !ids.is_empty() {
        return Err(Failure::usage(format!(
            "{place} has the sparse tables {ids:?}; give their --dim and --rule"
        )));
    }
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
