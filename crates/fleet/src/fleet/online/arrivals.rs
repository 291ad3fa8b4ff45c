//! Looks for a pass's folders, and says when one is late.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Instant;

use chrono::{Local, NaiveDateTime};
use oarlock_data::{Access, DataError};

use crate::fleet::options::online::folder_name;
use crate::fleet::{Late, OnlineOptions};
use crate::{Error, Result};

pub(super) struct Arrivals<'a> {
    pub root: &'a Path,
    pub access: Access,
    pub options: &'a OnlineOptions,
    /// The folders awaited, and since when they have been due.
    pub waiting: Option<(Vec<String>, Instant)>,
}

#[derive(Default)]
pub(super) struct Arrived {
    pub files: Vec<PathBuf>,
    /// Folders that were given up as late.
    pub late: Vec<String>,
}

impl Arrivals<'_> {
    /// `None` while the job must wait for any of `folders`, whose time is over at `end`.
    pub fn look(&mut self, folders: &[String], end: NaiveDateTime) -> Result<Option<Arrived>> {
        let (mut arrived, mut outage) = (Arrived::default(), None);
        for folder in folders {
            match self.files_in(folder) {
                Ok(Some(files)) => arrived.files.extend(files),
                Ok(None) => arrived.late.push(folder.clone()),
                Err(error @ DataError::Io { .. }) if !error.is_usage() => {
                    arrived.late.push(folder.clone());
                    outage = Some(error);
                }
                Err(error) => return Err(error.into()),
            }
        }
        let Some(first) = arrived.late.first() else { return Ok(Some(arrived)) };
        let awaited =
            self.root.join(first).join(self.options.data_donefile.as_deref().unwrap_or_default());
        let awaited = awaited.display();
        let (_, since) = match &mut self.waiting {
            Some(waiting) if waiting.0 == folders => waiting,
            waiting => {
                tracing::info!("waiting for {awaited}");
                outage.iter().for_each(|error| tracing::warn!("{error}; trying again"));
                waiting.insert((folders.to_vec(), Instant::now()))
            }
        };
        // Nothing is late before its time, or a job that has caught up would skip the future.
        if Local::now().naive_local() < end {
            *since = Instant::now();
        }
        if since.elapsed() < self.options.late_after {
            return Ok(None);
        }
        let waited = self.options.late_after.as_secs_f64();
        let late = format!("{awaited} has not come in {waited} s (online.late_after_seconds)");
        match (self.options.late, outage) {
            (Late::Wait, outage) => {
                tracing::warn!("{}; still waiting", outage.map_or(late, |error| error.to_string()));
                *since = Instant::now();
                Ok(None)
            }
            // The folder may well be there.
            (_, Some(error)) => Err(error.into()),
            (Late::Skip, None) => Ok(Some(arrived)),
            (Late::Fail, None) => Err(Error::other(format!(
                "{late}; run the job again once it has, or add \"{first}\" to online.skip"
            ))),
        }
    }

    /// The day's folders that hold data, but that no pass looks for.
    pub fn strays(&self, day: &str) -> BTreeSet<String> {
        let folder = self.root.join(day);
        // This is only for a warning, and the day's own folders have been read.
        let files = self.access.list(&folder).unwrap_or_default();
        let names = files
            .iter()
            .filter_map(|file| file.strip_prefix(&folder).ok()?.parent()?.iter().next()?.to_str());
        let known: BTreeSet<String> = self.options.folder_minutes().map(folder_name).collect();
        names.filter(|name| !known.contains(*name)).map(|name| format!("{day}/{name}")).collect()
    }

    /// `None` if the folder is not complete.
    fn files_in(&self, folder: &str) -> Result<Option<Vec<PathBuf>>, DataError> {
        let folder = self.root.join(folder);
        let Some(marker) = &self.options.data_donefile else {
            return Ok(Some(self.access.list(&folder)?).filter(|files| !files.is_empty()));
        };
        if self.access.list(&folder.join(marker))?.is_empty() {
            return Ok(None);
        }
        let mut files = self.access.list(&folder)?;
        files.retain(|file| !file.ends_with(marker));
        Ok(Some(files))
    }
}
