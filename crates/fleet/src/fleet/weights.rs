//! The calls that save, load and thin out the weights between passes.

use std::path::Path;

use oarlock_coordinator::saved_steps;
use oarlock_graph::Builder;
use oarlock_storage::WarmStart;
use oarlock_storage::saved::{Manifest, Saved};
use oarlock_trainer::Attachment;
use oarlock_wire::proto::call::Request;
use oarlock_wire::proto::edit::Kind;
use oarlock_wire::proto::write_part::Kind as Part;
use oarlock_wire::proto::{Edit, Export, Pass};
use serde::de::IgnoredAny;

use super::requests::fitted;
use super::{Fleet, Settings};
use crate::data::Format;
use crate::{Error, Result};

#[doc(hidden)]
#[derive(Clone, Copy, PartialEq)]
pub enum Publish {
    Base,
    Delta,
}

/// Folders are on the servers' file system or in S3, and a save replaces an earlier one there and leaves other
/// files alone. Every worker makes these calls, though with
/// [`keep_in_step`](super::FleetOptions::keep_in_step) worker 0 may save alone.
impl Fleet {
    /// Saves a model for `predict` and `serve`: the job's weights, and the outputs of `model`,
    /// which reads some of them under their names. It will read files of `format`, which must be
    /// one that is not fitted to data.
    pub fn export(
        &mut self,
        model: Builder,
        format: &Format,
        folder: impl AsRef<Path>,
    ) -> Result<()> {
        let attachment = self.exported(model, format)?;
        self.save_to(folder.as_ref(), attachment, Part::Model)
    }

    /// Writes a base or a delta, as an online job does, to the folder in `folder` that pslib's
    /// donefiles name. Without a `model`, it holds only weights.
    #[doc(hidden)]
    pub fn publish(
        &mut self,
        model: Option<(Builder, &Format)>,
        folder: &Path,
        what: Publish,
    ) -> Result<()> {
        let attachment = model.map(|(model, format)| self.exported(model, format)).transpose()?;
        let kind = if what == Publish::Base { Part::Base } else { Part::Delta };
        self.save_to(&folder.join(Saved::PSLIB_FOLDER), attachment.unwrap_or("null".into()), kind)
    }

    fn exported(&self, model: Builder, format: &Format) -> Result<String> {
        let features = format.0.without_files()?.ok_or_else(|| {
            Error::usage("`export` takes no format that is fitted to data, such as csv; use `save`")
        })?;
        let origin = &self.program()?.origin;
        let attachment =
            Attachment { program: fitted(origin.exported(model)?, &features)?, features };
        attachment.check(&origin.main.tables())?;
        serde_json::to_string(&attachment).map_err(Error::other)
    }

    /// Saves all weights with their optimizer state and counters, for [`load`](Self::load) and
    /// `init_from`.
    pub fn save_checkpoint(&mut self, folder: impl AsRef<Path>) -> Result<()> {
        let fixed = self.pass_without_files(Settings::default())?.fixed;
        let attachment = serde_json::json!({ "fixed": fixed }).to_string();
        self.save_to(folder.as_ref(), attachment, Part::Full)
    }

    /// Replaces the tables and parameters that a model or checkpoint has too, or `only` those of
    /// these names. Optimizer state comes along where the optimizer is the same.
    pub fn load(&mut self, folder: impl AsRef<Path>, only: Option<&[&str]>) -> Result<()> {
        if only.is_some_and(<[_]>::is_empty) {
            return Err(Error::usage("`load` was given an empty list of names"));
        }
        let (folder, names) =
            (folder.as_ref(), only.unwrap_or_default().iter().map(|&name| name.into()));
        // The servers say what is wrong with a folder.
        let saved = WarmStart::open(folder).ok();
        let has_all = |saved: &&Saved| {
            let is_taken = |name: &str| only.is_none_or(|only| only.contains(&name));
            saved.manifest().tables.iter().all(|table| is_taken(&table.name))
        };
        self.edit(Edit {
            steps: saved.as_ref().filter(has_all).map(|it| saved_steps(&it.manifest().attachment)),
            kind: Kind::Load.into(),
            folder: text_of(folder)?,
            only: names.collect(),
        })?;
        if let (None, Some(saved)) = (only, saved) {
            let program = self.program()?;
            let tables = program.table_specs().map(|(name, spec)| spec.info(&name, true));
            let (_, report) = program.warm_start(folder.into(), "load").select(
                saved.manifest(),
                &Vec::from_iter(tables),
                &program.parameters(),
            )?;
            let unmet = report.initialised();
            if !unmet.is_empty() {
                tracing::warn!(
                    "{} has nothing of the name and size of {}, which stay as they were",
                    folder.display(),
                    unmet.join(", ")
                );
            }
        }
        Ok(())
    }

    /// Ends a day for every table that has options for it: decays the counters, ages the rows, and
    /// deletes those below the thresholds.
    pub fn shrink(&mut self) -> Result<()> {
        self.edit(Edit { kind: Kind::Shrink.into(), ..Edit::default() })
    }

    /// Empties the tables, and takes the parameters back to their starting values.
    pub fn clear(&mut self) -> Result<()> {
        self.edit(Edit { kind: Kind::Clear.into(), steps: Some(0), ..Edit::default() })
    }

    fn save_to(&mut self, folder: &Path, attachment: String, kind: Part) -> Result<()> {
        self.check_not_online()?;
        let export =
            Export { attachment, folder: text_of(folder)?, kind: kind.into(), ..Export::default() };
        let (is_geo, trainer) = (self.program()?.layout.mode.is_geo(), self.trainer()?);
        // Geo's fed batches reach the servers only at a trade.
        let traded = if is_geo { trainer.rest() } else { Ok(()) };
        let exported = traded
            .and_then(|()| trainer.export(export))
            .map_err(|failure| self.fail(failure.into()))?;
        if exported.is_past && !Manifest::exists_in(folder) {
            tracing::warn!(
                "the job is past the weights that were to be saved to {}, and this worker sees no save there",
                folder.display()
            );
        }
        Ok(())
    }

    fn edit(&mut self, edit: Edit) -> Result<()> {
        let (mut settings, name) = (Settings::default(), edit.kind().as_str_name().to_lowercase());
        settings.fix("the call", format!("{name} {} {}", edit.folder, edit.only.join(", ")).trim());
        let pass = Pass { edit: Some(edit), ..self.pass_without_files(settings)? };
        self.call(|_| Ok((Request::Pass(pass), None))).map(|IgnoredAny| ())
    }
}

#[doc(hidden)]
pub fn text_of(folder: &Path) -> Result<String> {
    let is_usable = oarlock_storage::store::is_s3(folder) || !oarlock_data::is_remote(folder);
    let text = folder.to_str().filter(|text| !text.is_empty() && is_usable);
    text.map(str::to_owned).ok_or_else(|| {
        Error::usage(format!(
            "{folder:?} cannot be used; name a local or mounted folder, or one in S3, in UTF-8"
        ))
    })
}
