//! Writes a saved folder's tables as Paddle's servers would have saved them.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;
use oarlock_storage::saved::{Saved, Stage};
use oarlock_wire::Failure;

use super::shards::{file_name, shard_of, table_folder};
use super::{Layout, Rule};
use crate::draft::{Draft, cannot};

/// Lines that wait for their files, in all shards together.
const BUFFERED_BYTES: usize = 32 << 20;

pub struct ExportOptions {
    pub servers: usize,
    pub shards: usize,
    /// By default a table's own, if its state is Paddle's, and otherwise adagrad.
    pub rule: Option<Rule>,
    pub gzip: bool,
}

/// One table's files. Only one is open at a time, however many shards there are.
struct ShardFiles {
    files: Vec<(PathBuf, Vec<u8>)>,
    gzip: bool,
}

/// Tables get their ids in the manifest's order. Returns each one's layout and number of rows.
pub fn export(
    saved: &Saved,
    out: &Path,
    options: &ExportOptions,
) -> Result<Vec<(Layout, u64)>, Failure> {
    let draft = Draft::of(&[out])?;
    fs::create_dir(draft.path(out)).map_err(cannot("create", out))?;
    let export_one =
        |table| export_table(saved, table, &draft.path(out).join(table_folder(table)), options);
    let written = (0..saved.manifest().tables.len()).map(export_one).collect::<io::Result<_>>();
    let written = written.map_err(cannot("export to", out))?;
    draft.place(out).map(|()| written)
}

fn export_table(
    saved: &Saved,
    table: usize,
    folder: &Path,
    options: &ExportOptions,
) -> io::Result<(Layout, u64)> {
    let info = &saved.manifest().tables[table];
    let is_wanted = |own: &Layout| {
        options.rule.is_none_or(|rule| [own.embed_rule, own.embedx_rule] == [rule; 2])
    };
    let (own, rule) = (Layout::of(info).filter(is_wanted), options.rule.unwrap_or_default());
    let layout = own.unwrap_or(Layout { dim: info.dim, embed_rule: rule, embedx_rule: rule });
    if own.is_none() && info.state > 0 {
        let name = &info.name;
        tracing::warn!(
            "the optimizer state of table `{name}` is not that of Paddle's {rule}, so it starts anew"
        );
    }
    let (mut files, starting_state) =
        (ShardFiles::create(folder, options)?, layout.starting_state());
    let (mut written, mut rows) = (Ok(()), 0);
    saved
        .for_each_row(table, |row| {
            if written.is_ok() && row.stage != Stage::Bare {
                let (weights, state) =
                    row.floats.split_at(if row.stage == Stage::Full { info.dim } else { 1 });
                let state = if own.is_some() { state } else { &starting_state };
                let shard = shard_of(row.head.key, options.shards);
                written = files.add(shard, |lines| layout.write(&row.head, weights, state, lines));
                rows += 1;
            }
        })
        .map_err(io::Error::other)?;
    written.and_then(|()| files.finish()).map(|()| (layout, rows))
}

impl ShardFiles {
    fn create(folder: &Path, options: &ExportOptions) -> io::Result<Self> {
        let &ExportOptions { servers, shards, gzip, .. } = options;
        fs::create_dir(folder)?;
        let name = |shard| file_name(shard, shards, servers) + if gzip { ".gz" } else { "" };
        let files = (0..shards).map(|shard| (folder.join(name(shard)), Vec::new())).collect();
        Ok(Self { files, gzip })
    }

    fn add(&mut self, shard: usize, write: impl FnOnce(&mut Vec<u8>)) -> io::Result<()> {
        write(&mut self.files[shard].1);
        if self.files[shard].1.len() >= BUFFERED_BYTES / self.files.len() {
            self.flush(shard)?;
        }
        Ok(())
    }

    /// Paddle wants a file for each shard, even an empty one.
    fn finish(mut self) -> io::Result<()> {
        (0..self.files.len()).try_for_each(|shard| self.flush(shard)?.sync_all())
    }

    /// Gzip members that follow one another read as one text.
    fn flush(&mut self, shard: usize) -> io::Result<File> {
        let (path, lines) = &mut self.files[shard];
        let mut file = File::options().create(true).append(true).open(path)?;
        if self.gzip {
            let mut packer = GzEncoder::new(&mut file, Compression::fast());
            packer.write_all(lines)?;
            packer.finish()?;
        } else {
            file.write_all(lines)?;
        }
        lines.clear();
        Ok(file)
    }
}
