//! `init_from` and `load`: which of a saved model's weights a run takes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::folders::failure;
use crate::saved::{
    Conversion, Destination, Manifest, ParameterInfo, Saved, Selection, TableInfo, Versions,
    Weights,
};
use oarlock_wire::Failure;
use serde::Serialize;

/// What an import calls the dense tables of Paddle's servers, which hold no names. The first has the
/// trained parameters in name order, and the second the summaries of `data_norm`.
pub const PADDLE_DENSE_TABLES: [&str; 2] = ["dense_table@paddle", "data_norm_table@paddle"];

#[derive(Debug, Clone)]
pub struct WarmStart {
    pub folder: PathBuf,
    /// The name of the new run's dense optimizer.
    pub dense_rule: String,
    /// The new run's parameters that follow no gradient.
    pub untrained: Vec<String>,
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
        let is_wanted = |name: &String| only.is_empty() || only.contains(name);
        let name_of = |weights| match weights {
            Weights::Table(index) => &tables[index].name,
            Weights::Parameter(index) => &parameters[index].name,
        };
        selection
            .tables
            .iter_mut()
            .for_each(|it| _ = it.take_if(|to| !is_wanted(&tables[to.index].name)));
        for destination in &mut selection.parameters {
            destination.take_if(|to| !is_wanted(&parameters[to.index].name));
        }
        selection.conversions.retain(|conversion| is_wanted(name_of(conversion.to)));
        let is_met = |name: &String| {
            (0..tables.len()).any(|at| tables[at].name == *name && selection.fills_table(at))
                || (0..parameters.len())
                    .any(|at| parameters[at].name == *name && selection.fills_parameter(at))
        };
        let unmet = Vec::from_iter(only.iter().filter(|name| !is_met(name)));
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
        let within = Saved::within(folder);
        if Saved::is_begun_in(&within) {
            return Saved::open(&within).map_err(failure);
        }
        let newest = Versions::read(folder).ok().and_then(|mut index| index.versions.pop());
        let advice = match newest {
            Some(version) => {
                format!("name one version, such as {}", folder.join(version.name).display())
            }
            None => {
                "give <output>/model, a folder in <output>/checkpoints or <output>/published, or what `oarlock import-paddle` makes of Paddle's files"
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
            conversions: self.conversions(saved, tables, parameters),
        };
        let mut destinations = selection.tables.iter().chain(&selection.parameters);
        if destinations.all(Option::is_none) && selection.conversions.is_empty() {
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
        let mut report = Report {
            from: self.folder.clone(),
            tables: Names::new(of_tables(&saved.tables), &selection.tables, of_tables(tables)),
            parameters: Names::new(
                of_parameters(&saved.parameters),
                &selection.parameters,
                of_parameters(parameters),
            ),
        };
        for Conversion { from, to, .. } in &selection.conversions {
            let (names, old) = match *from {
                Weights::Table(at) => (&mut report.tables, &saved.tables[at].name),
                Weights::Parameter(at) => (&mut report.parameters, &saved.parameters[at].name),
            };
            names.dropped.retain(|name| name != old);
            let (names, new) = match *to {
                Weights::Table(at) => (&mut report.tables, &tables[at].name),
                Weights::Parameter(at) => (&mut report.parameters, &parameters[at].name),
            };
            names.initialised.retain(|name| name != new);
            names.loaded.push(new.clone());
        }
        Ok((selection, report))
    }

    fn conversions(
        &self,
        saved: &Manifest,
        tables: &[TableInfo],
        parameters: &[ParameterInfo],
    ) -> Vec<Conversion> {
        let is_same = |table: &TableInfo, parameter: &ParameterInfo| {
            table.name == parameter.name && parameter.len.is_multiple_of(table.dim)
        };
        let mut found = Vec::new();
        for (from, old) in saved.tables.iter().enumerate() {
            let to = parameters.iter().position(|new| is_same(old, new)).map(Weights::Parameter);
            found.extend(to.map(|to| Conversion { from: Weights::Table(from), start: 0, to }));
        }
        for (from, old) in saved.parameters.iter().enumerate() {
            let (from, mut start) = (Weights::Parameter(from), 0);
            let to = tables.iter().position(|new| is_same(new, old)).map(Weights::Table);
            found.extend(to.map(|to| Conversion { from, start, to }));
            let Some(kind) = PADDLE_DENSE_TABLES.iter().position(|name| *name == old.name) else {
                continue;
            };
            let is_in = |name: &String| match kind {
                0 => !self.untrained.contains(name),
                _ => [".batch_size", ".batch_sum", ".batch_square_sum"]
                    .iter()
                    .any(|it| name.ends_with(it)),
            };
            let shares = parameters.iter().enumerate().filter(|(_, new)| is_in(&new.name));
            // Those of another model are dropped, as a job may want only its tables.
            if shares.clone().map(|(_, new)| new.len).sum::<usize>() == old.len {
                for (to, new) in shares {
                    found.push(Conversion { from, start, to: Weights::Parameter(to) });
                    start += new.len;
                }
            }
        }
        found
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
    /// The weights that it has nothing for.
    pub fn initialised(self) -> Vec<String> {
        [self.tables.initialised, self.parameters.initialised].concat()
    }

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
