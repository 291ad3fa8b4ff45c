//! Saves and loads a direct server's tables, in the files of a checkpoint.

use std::path::{Path, PathBuf};

use oarlock_graph::TableOptions;
use oarlock_storage::saved::{
    Destination, Manifest, ParameterInfo, PartInfo, Saved, SavedError, Selection,
};
use oarlock_wire::Failure;
use oarlock_wire::proto::direct::{Definition, Install, Load, Written};
use serde::{Deserialize, Serialize};

use super::tables::{Defined, Tables, malformed};
use crate::config::TablesConfig;

/// The manifest's attachment. Part of the saved format.
#[derive(Serialize, Deserialize)]
struct Attachment {
    version: u64,
    updates: u64,
    /// The sparse tables, and then the dense, as the manifest lists them.
    definitions: Vec<SavedDefinition>,
}

#[derive(Serialize, Deserialize)]
struct SavedDefinition {
    name: String,
    is_sparse: bool,
    shape: Vec<u64>,
    seed: u64,
    settings: String,
}

pub(super) fn install(tables: &Tables, client: u64, install: &Install) -> Result<(), Failure> {
    if install.parts.len() != tables.place.1 {
        return Err(malformed());
    }
    if tables.sparse.len() + tables.dense.len() != install.tables as usize {
        return Err(Failure::other("a table was being created during the save; save again"));
    }
    let definitions = tables.definitions().into_iter().map(
        |Definition { name, is_sparse, shape, seed, settings }| SavedDefinition {
            name,
            is_sparse,
            shape,
            seed,
            settings,
        },
    );
    let attachment = Attachment {
        version: install.version,
        updates: install.updates,
        definitions: definitions.collect(),
    };
    let manifest = Manifest {
        parent: None,
        tables: tables
            .sparse
            .iter()
            .map(|table| table.spec().info(&table.definition.name, true))
            .collect(),
        parameters: tables
            .dense
            .iter()
            .map(|table| ParameterInfo { name: table.definition.name.clone(), len: table.width })
            .collect(),
        parts: install
            .parts
            .iter()
            .map(|&Written { bytes, checksum }| PartInfo { bytes, checksum })
            .collect(),
        shards: Vec::new(),
        is_sorted: false,
        compact: None,
        attachment: serde_json::json!({ "direct": attachment }),
    };
    let staged = staging(&install.folder, client);
    manifest.install(&staged, install.folder.as_ref()).map_err(|error| {
        Failure::other(format!("{error}; every server must be able to write to that one folder"))
    })
}

pub(super) fn staging(folder: &str, client: u64) -> PathBuf {
    Path::new(folder).join(format!(".partial-{client:x}"))
}

pub(super) struct Source {
    saved: Saved,
    pub version: u64,
    updates: u64,
    /// Each as it will be, and whether its saved optimizer state still fits.
    tables: Vec<(Defined, bool)>,
}

impl Source {
    pub fn open(
        load: &Load,
        read: fn(&Definition) -> Result<TableOptions, Failure>,
    ) -> Result<Self, Failure> {
        let folder = Path::new(&load.folder);
        let not_ours = || {
            Failure::usage(format!("{} holds nothing that a direct client saved", folder.display()))
        };
        if !Saved::is_begun_in(folder) {
            return Err(not_ours());
        }
        let saved = Saved::open(folder).map_err(Failure::other)?;
        let Attachment { version, updates, definitions } = Attachment::deserialize(
            saved.manifest().attachment.get("direct").ok_or_else(not_ours)?,
        )
        .map_err(|error| Failure::other(SavedError::damaged(folder, error)))?;
        let table = |SavedDefinition { name, is_sparse, shape, seed, settings }| {
            let old = Defined::new(Definition { name, is_sparse, shape, seed, settings }, read)?;
            let Some(new) = load.definitions.iter().find(|new| new.name == old.definition.name)
            else {
                return Ok((old, true));
            };
            if (new.is_sparse, &new.shape) != (old.definition.is_sparse, &old.definition.shape) {
                return Err(Failure::usage(format!(
                    "table `{}` is {} in {}, and {new} here",
                    new.name,
                    old.definition,
                    folder.display()
                )));
            }
            let new = Defined::new(new.clone(), read)?;
            let state = |table: &Defined| (table.rule.name(), table.rule.state_len(table.width));
            let fits = state(&new) == state(&old);
            Ok((new, fits))
        };
        let tables: Vec<_> = definitions.into_iter().map(table).collect::<Result<_, _>>()?;
        let Manifest { tables: sparse, parameters: dense, .. } = saved.manifest();
        let listed = sparse.iter().map(|info| (false, &info.name, info.dim));
        let listed =
            Vec::from_iter(listed.chain(dense.iter().map(|info| (true, &info.name, info.len))));
        let defined = tables
            .iter()
            .map(|(table, _)| (!table.definition.is_sparse, &table.definition.name, table.width));
        if !defined.eq(listed.iter().copied()) || !listed.is_sorted() {
            return Err(Failure::other(SavedError::damaged(
                folder,
                "its definitions are of other tables",
            )));
        }
        Ok(Self { saved, version, updates, tables })
    }

    /// Refuses to give up tables for a save that is damaged, or that lacks one of them.
    pub fn check_replaces(&self, tables: Option<&Tables>) -> Result<(), Failure> {
        let mut held = tables.into_iter().flat_map(Tables::definitions);
        match held
            .find(|held| self.tables.iter().all(|(table, _)| table.definition.name != held.name))
        {
            Some(held) => Err(Failure::usage(format!(
                "{} lacks table `{}`; create new tables after `load`",
                self.saved.folder().display(),
                held.name
            ))),
            None => self.saved.contents().map(drop).map_err(Failure::other),
        }
    }

    pub fn load(&self, config: &TablesConfig, place: (usize, usize)) -> Result<Tables, Failure> {
        let mut tables = Tables::new(config, place)?;
        tables.updates = self.updates;
        self.tables.iter().try_for_each(|(table, _)| tables.add(table.clone()))?;
        let of_kind = |is_sparse| {
            let tables =
                self.tables.iter().filter(|(table, _)| table.definition.is_sparse == is_sparse);
            tables
                .enumerate()
                .map(|(index, &(_, with_state))| Some(Destination { index, with_state }))
                .collect()
        };
        let selection = Selection {
            tables: of_kind(true),
            parameters: of_kind(false),
            conversions: Vec::new(),
        };
        tables
            .store
            .fill(|held| self.saved.warm_start(held, &selection))
            .map_err(Failure::other)?;
        Ok(tables)
    }
}
