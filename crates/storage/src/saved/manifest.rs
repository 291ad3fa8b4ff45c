use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Compact, PartInfo, SavedError, Stage, TableInfo, part_path};
use crate::store::{self, MANIFEST};

const FORMAT_VERSION: u32 = 4;
/// Far above any row that the builder allows.
const MAX_ROW_FLOATS: usize = 1 << 16;

/// What a saved folder holds.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    /// For an incremental checkpoint or a delta, the folder that holds the unchanged rows. Its
    /// names take the place of as many at the end of this folder's path.
    pub parent: Option<String>,
    pub tables: Vec<TableInfo>,
    pub parameters: Vec<ParameterInfo>,
    /// One for each server that wrote.
    pub parts: Vec<PartInfo>,
    /// For each shard, the part that holds its rows. If empty, that is the shard modulo the parts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shards: Vec<u32>,
    /// Whether each part's records of one table and stage are in order of [`sort_key`](oarlock_table::sort_key).
    #[serde(default)]
    pub is_sorted: bool,
    /// How its records are written, if not in f32 and with their counters.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub compact: Option<Compact>,
    /// A model's program and features, or a checkpoint's progress.
    pub attachment: serde_json::Value,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ParameterInfo {
    pub name: String,
    pub len: usize,
}

/// This outer form stays the same in every version.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Envelope<'a> {
    format_version: u32,
    checksum: &'a str,
    #[serde(borrow)]
    content: &'a RawValue,
}

impl Manifest {
    /// True also if the store cannot tell, so that reading it says why.
    pub fn exists_in(folder: &Path) -> bool {
        !matches!(store::of(folder).stat(&Self::path_in(folder)), Ok(None))
    }

    pub fn path_in(folder: &Path) -> PathBuf {
        folder.join(MANIFEST)
    }

    pub fn read(folder: &Path) -> Result<Self, SavedError> {
        let path = folder.join(MANIFEST);
        let bytes = store::of(&path).read(&path).map_err(SavedError::reading(&path))?;
        let bytes = bytes.ok_or_else(|| SavedError::damaged(&path, "it is missing"))?;
        let damaged = |error: serde_json::Error| SavedError::damaged(&path, error);
        let envelope: Envelope = serde_json::from_slice(&bytes).map_err(damaged)?;
        if envelope.checksum != checksum(envelope.format_version, envelope.content) {
            return Err(SavedError::damaged(&path, "its checksum does not match"));
        }
        if envelope.format_version > FORMAT_VERSION {
            return Err(SavedError::TooNew {
                path,
                found: envelope.format_version,
                newest: FORMAT_VERSION,
            });
        }
        let manifest: Self = serde_json::from_str(envelope.content.get()).map_err(damaged)?;
        manifest.check().map_err(|problem| SavedError::damaged(&path, problem))?;
        Ok(manifest)
    }

    pub fn write(&self, folder: &Path) -> Result<(), SavedError> {
        let path = folder.join(MANIFEST);
        let encode = || {
            let content = RawValue::from_string(serde_json::to_string_pretty(self)?)?;
            // The oldest that can hold it, so that as many releases as possible can read it.
            let format_version = match (self.compact, self.shards.is_empty()) {
                (Some(_), _) => 4,
                (None, false) => 3,
                (None, true) => 2,
            };
            let checksum = &checksum(format_version, &content);
            serde_json::to_vec(&Envelope { format_version, checksum, content: &content })
        };
        let written =
            encode().map_err(Into::into).and_then(|json| store::of(&path).write(&path, &json));
        written.map_err(SavedError::io("write", &path))
    }

    /// Whether its parts are in `folder`, each of the right size.
    pub(crate) fn check_parts(&self, folder: &Path) -> Result<(), SavedError> {
        self.parts.iter().enumerate().try_for_each(|(server, part)| {
            let path = part_path(folder, server);
            let problem = match store::of(&path).stat(&path).map_err(SavedError::reading(&path))? {
                Some(file) if file.len == part.bytes => return Ok(()),
                Some(file) => format!("it has {} bytes instead of {}", file.len, part.bytes),
                None => "it is missing".into(),
            };
            Err(SavedError::damaged(&path, problem))
        })
    }

    /// What `parent` would be in `folder`'s manifest. `None` if the two lie too far apart.
    pub fn parent_name(folder: &Path, parent: &Path) -> Option<String> {
        let mut both = folder.ancestors().zip(parent.ancestors());
        let (common, _) = both.find(|(own, other)| own == other)?;
        let names = parent.strip_prefix(common).ok()?.iter().map(|name| name.to_str());
        Some(names.collect::<Option<Vec<_>>>()?.join("/")).filter(|name| is_near(name))
    }

    /// The folder that the one with this manifest builds on.
    pub(super) fn parent_of(&self, folder: &Path) -> Option<PathBuf> {
        let (parent, mut common) = (self.parent.as_ref()?, folder.to_owned());
        for _ in parent.split('/') {
            if common.file_name().is_some() {
                common.pop();
            } else {
                common.push("..");
            }
        }
        Some(common.join(parent))
    }

    pub fn part_of(&self, shard: usize) -> usize {
        self.shards.get(shard).map_or(shard % self.parts.len(), |&part| part as usize)
    }

    /// As they lie in its parts.
    pub(super) fn record_bytes(&self, table: &TableInfo, stage: Stage) -> usize {
        self.compact.map_or(table.record_bytes(stage), |it| it.record_bytes(table.weights(stage)))
    }

    pub fn bytes(&self) -> u64 {
        self.parts.iter().fold(0, |sum, part| sum.saturating_add(part.bytes))
    }

    fn check(&self) -> Result<(), &'static str> {
        let dense_bytes = self
            .parameters
            .iter()
            .fold(0_u64, |sum, info| sum.saturating_add((info.len as u64).saturating_mul(4)));
        if !self.parent.iter().all(|parent| is_near(parent)) {
            Err("its parent is not the name of a checkpoint")
        } else if self.tables.iter().any(|table| {
            table.dim == 0
                || table.dim.saturating_add(table.state) > MAX_ROW_FLOATS
                || (self.compact.is_some() && table.state > 0)
                || table.managed.is_some_and(|managed| managed.narrow_state > table.state)
        }) {
            Err("a table's rows have an impossible width")
        } else if self.parts.is_empty() || dense_bytes > self.bytes() {
            Err("its parts are too small for its parameters")
        } else if ![0, oarlock_table::SHARDS].contains(&self.shards.len())
            || self.shards.iter().any(|&part| part as usize >= self.parts.len())
        {
            Err("it does not give every shard a part")
        } else {
            Ok(())
        }
    }
}

/// Whether it stays within the folders of one job: pslib's go by day, pass and table.
fn is_near(parent: &str) -> bool {
    parent.split('/').count() <= 3 && parent.split('/').all(|it| !["", ".", ".."].contains(&it))
}

fn checksum(version: u32, content: &RawValue) -> String {
    format!("{:016x}", xxh3_64_with_seed(content.get().as_bytes(), version.into()))
}
