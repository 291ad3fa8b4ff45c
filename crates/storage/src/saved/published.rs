//! The index of a `published` folder, which holds base and delta models side by side.

use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{SavedError, is_plain};
use crate::store;

/// What has been published and is still kept. It is replaced whole, after the folder that it adds.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Versions {
    /// Oldest first.
    pub versions: Vec<Version>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Version {
    /// Its folder. Names start with a number that only grows.
    pub name: String,
    /// For a delta, the version that it builds on.
    pub parent: Option<String>,
    /// Unix time, unique within the folder.
    pub time: u64,
    /// The checkpoint that has the same weights, and the job's call that published them.
    pub checkpoint: String,
    #[serde(rename = "turn")]
    pub call: u64,
}

impl Version {
    /// Whether a version's folder could be called so.
    pub fn is_name(name: &str) -> bool {
        is_plain(name) && (name.ends_with("-base") || name.ends_with("-delta"))
    }
}

impl Versions {
    pub const FILE: &str = "versions.json";

    /// Empty if nothing has been published there.
    pub fn read(folder: &Path) -> Result<Self, SavedError> {
        Ok(Self::read_with_text(folder)?.0)
    }

    /// With what [`replace`](Self::replace) needs.
    pub(crate) fn read_with_text(folder: &Path) -> Result<(Self, Option<Vec<u8>>), SavedError> {
        let path = folder.join(Self::FILE);
        let text = store::of(&path).read(&path).map_err(SavedError::io("read", &path))?;
        let index = text.as_deref().map_or(Ok(Self::default()), Self::parse);
        Ok((index.map_err(|problem| SavedError::damaged(&path, problem))?, text))
    }

    fn parse(bytes: &[u8]) -> Result<Self, String> {
        let index: Self = serde_json::from_slice(bytes).map_err(|error| error.to_string())?;
        match index.versions.iter().find(|version| !is_plain(&version.name)) {
            Some(version) => Err(format!("{:.100?} is not the name of a version", version.name)),
            None => Ok(index),
        }
    }

    pub fn write(&self, folder: &Path) -> Result<(), SavedError> {
        let path = folder.join(Self::FILE);
        store::of(&path).write(&path, &self.to_json()).map_err(SavedError::io("write", &path))
    }

    /// Fails unless the index still has the text that was read.
    pub(crate) fn replace(&self, folder: &Path, text: Option<&[u8]>) -> Result<(), SavedError> {
        let path = folder.join(Self::FILE);
        let failed = SavedError::io("write", &path);
        let is_done = store::of(&path).swap(&path, text, &self.to_json()).map_err(&failed)?;
        is_done
            .then_some(())
            .ok_or_else(|| failed(io::Error::other("another process has changed it")))
    }

    fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec_pretty(self).unwrap_or_default()
    }

    /// Paddle's two donefiles, by name, for a copy of the folder at `place`.
    pub fn donefiles(&self, place: &str) -> [(&'static str, String); 2] {
        let (mut bases, mut patches, mut base_key) = (String::new(), String::new(), 0);
        for Version { name, parent, time, .. } in &self.versions {
            let lines = if parent.is_some() { &mut patches } else { &mut bases };
            base_key = if parent.is_some() { base_key } else { *time };
            let (id, key, input) =
                (time.to_string(), base_key.to_string(), format!("{place}/{name}"));
            *lines += &format!(
                "{}\n",
                serde_json::json!({ "id": id, "key": key, "input": input, "monitor_data": "" })
            );
        }
        [("base_donefile.txt", bases), ("patch_donefile.txt", patches)]
    }
}
