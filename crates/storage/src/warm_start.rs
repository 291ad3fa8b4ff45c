//! `init_from` and `load`: which of a saved model's weights a run takes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::folders::failure;
use crate::saved::{Destination, Manifest, ParameterInfo, Saved, Selection, TableInfo, Versions};
use oarlock_wire::Failure;
use serde::Serialize;

#[derive(Debug, Clone)]
pub struct WarmStart {
    pub folder: PathBuf,
    /// The name of the new run's dense optimizer.
    pub dense_rule: String,
    /// The setting or call, for messages.
    pub asked_by: &'static str,
}

/// `init_from.json`
#[derive(Debug, Default, Serialize)]
pub struct Report {
    from: PathBuf,
    tables: Names,
    parameters: Names,
}

#[derive(Debug, Default, Serialize)]
struct Names {
    loaded: Vec<String>,
    /// Those of `loaded` that keep their optimizer state.
    with_optimizer_state: Vec<String>,
    initialised: Vec<String>,
    dropped: Vec<String>,
}

impl WarmStart {
    pub fn open(folder: &Path) -> Result<Saved, Failure> {
        Self::open_for(folder, "init_from")
    }

    /// Opens the folder, and chooses the weights that have the same names here: all, or `only` these.
    pub fn choose(
        &self,
        tables: &[TableInfo],
        parameters: &[ParameterInfo],
        only: &[String],
    ) -> Result<(Saved, Selection), Failure> {
        let saved = Self::open_for(&self.folder, self.asked_by)?;
        let (mut selection, _) = self.select(saved.manifest(), tables, parameters)?;
        let Manifest { tables, parameters, .. } = saved.manifest();
        let names =
            tables.iter().map(|info| &info.name).chain(parameters.iter().map(|info| &info.name));
        let mut unmet = Vec::from_iter(only);
        for (name, destination) in
            names.zip(selection.tables.iter_mut().chain(&mut selection.parameters))
        {
            destination.take_if(|_| !only.is_empty() && !only.contains(name));
            unmet.retain(|&wanted| wanted != name || destination.is_none());
        }
        if let Some(name) = unmet.first() {
            return Err(Failure::usage(format!(
                "`{}`: {} and this model do not both have `{name}` in one size; `oarlock inspect` lists its names",
                self.asked_by,
                self.folder.display()
            )));
        }
        Ok((saved, selection))
    }

    fn open_for(folder: &Path, asked_by: &str) -> Result<Saved, Failure> {
        if Saved::is_begun_in(folder) {
            return Saved::open(folder).map_err(failure);
        }
        let newest = Versions::read(folder).ok().and_then(|mut index| index.versions.pop());
        let advice = match newest {
            Some(version) => {
                format!("name one version, such as {}", folder.join(version.name).display())
            }
            None => {
                "give <output>/model, or a folder in <output>/checkpoints or <output>/published"
                    .into()
            }
        };
        Err(Failure::usage(format!(
            "`{asked_by}`: {} holds no model or checkpoint; {advice}",
            folder.display()
        )))
    }

    /// Matches by name. A dense parameter of another size is a new one; a table is too dear for that.
    pub fn select(
        &self,
        saved: &Manifest,
        tables: &[TableInfo],
        parameters: &[ParameterInfo],
    ) -> Result<(Selection, Report), Failure> {
        let asked_by = self.asked_by;
        let settings: BTreeMap<String, String> =
            serde_json::from_value(saved.attachment["fixed"].clone()).unwrap_or_default();
        let table = |old: &TableInfo| {
            let Some(index) = tables.iter().position(|new| new.name == old.name) else {
                return Ok(None);
            };
            let new = &tables[index];
            if new.dim != old.dim {
                return Err(Failure::usage(format!(
                    "`{asked_by}`: table `{}` has rows of {} in {} and of {} here; use that width, or give the new table another name",
                    old.name,
                    old.dim,
                    self.folder.display(),
                    new.dim
                )));
            }
            // Format 1 names the one sparse rule among the settings.
            let only_rule = Vec::from_iter(settings.get("optimizer.sparse.kind").cloned());
            let rules = if old.rules.is_empty() { &only_rule } else { &old.rules };
            Ok(Some(Destination {
                index,
                with_state: *rules == new.rules && old.state == new.state,
            }))
        };
        let with_state = settings.get("optimizer.dense.kind") == Some(&self.dense_rule);
        let parameter = |old| {
            Some(Destination { index: parameters.iter().position(|new| new == old)?, with_state })
        };
        let selection = Selection {
            tables: saved.tables.iter().map(table).collect::<Result<_, _>>()?,
            parameters: saved.parameters.iter().map(parameter).collect(),
        };
        if selection.tables.iter().chain(&selection.parameters).all(Option::is_none) {
            return Err(Failure::usage(format!(
                "`{asked_by}`: {} has no table or parameter that this model has; `oarlock inspect` lists its names",
                self.folder.display()
            )));
        }
        let of_tables =
            |tables: &[TableInfo]| tables.iter().map(|info| info.name.clone()).collect();
        let of_parameters = |parameters: &[ParameterInfo]| {
            parameters.iter().map(|info| info.name.clone()).collect()
        };
        let report = Report {
            from: self.folder.clone(),
            tables: Names::new(of_tables(&saved.tables), &selection.tables, of_tables(tables)),
            parameters: Names::new(
                of_parameters(&saved.parameters),
                &selection.parameters,
                of_parameters(parameters),
            ),
        };
        Ok((selection, report))
    }
}

impl Names {
    fn new(old: Vec<String>, destinations: &[Option<Destination>], new: Vec<String>) -> Self {
        let mut names = Self { initialised: new, ..Self::default() };
        for (name, destination) in old.into_iter().zip(destinations) {
            let Some(Destination { with_state, .. }) = destination else {
                names.dropped.push(name);
                continue;
            };
            names.initialised.retain(|new| *new != name);
            names.with_optimizer_state.extend(with_state.then(|| name.clone()));
            names.loaded.push(name);
        }
        names
    }
}

impl Report {
    pub fn line(&self) -> String {
        let list = |of: fn(&Names) -> &[String]| {
            let tables = of(&self.tables).iter().map(|name| format!("table {name}"));
            let names: Vec<String> = tables.chain(of(&self.parameters).iter().cloned()).collect();
            if names.is_empty() { "nothing".into() } else { names.join(", ") }
        };
        format!(
            "starting from {}: loaded {}; initialised {}; dropped {}",
            self.from.display(),
            list(|names| &names.loaded),
            list(|names| &names.initialised),
            list(|names| &names.dropped)
        )
    }
}
