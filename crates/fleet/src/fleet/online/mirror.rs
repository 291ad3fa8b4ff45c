//! Keeps a copy of `published` in S3.

use std::path::Path;
use std::sync::Arc;
use std::{fmt, fs, io};

use oarlock_s3::S3;
use oarlock_storage::published::{Mirror, Publishing};
use oarlock_storage::saved::{Version, Versions};

use crate::data::DataOptions;
use crate::fleet::OnlineOptions;
use crate::{Error, Result};

pub(super) struct S3Mirror {
    s3: S3,
    url: String,
}

impl OnlineOptions {
    /// For server 0. A bucket that cannot be reached shows now, rather than after the first pass.
    pub(in crate::fleet) fn publishing(&self) -> Result<Publishing> {
        let mirror = self.publish_to.as_deref().map(S3Mirror::open).transpose()?;
        Ok(Publishing {
            keep_bases: self.keep_bases,
            mirror: mirror.map(|mirror| Arc::new(mirror) as _),
        })
    }
}

impl S3Mirror {
    pub fn open(url: &str) -> Result<Self> {
        let mirror = Self {
            s3: S3::new(DataOptions::default().timeout),
            url: url.trim_end_matches('/').into(),
        };
        match mirror.versions() {
            Ok(_) => Ok(mirror),
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
                Err(Error::usage(mirror.complaint(error)))
            }
            Err(error) => Err(Error::other(mirror.complaint(error))),
        }
    }

    fn versions(&self) -> io::Result<Versions> {
        let index = self.s3.get(&self.at(Versions::FILE))?;
        index.map_or(Ok(Versions::default()), |bytes| {
            Versions::parse(&bytes).map_err(io::Error::other)
        })
    }

    fn copy(&self, folder: &Path, index: &Versions) -> io::Result<()> {
        let there = self.versions()?.versions;
        // What this job has retired is older than all that it keeps.
        let is_foreign = |version: &&Version| {
            !index.versions.contains(version)
                && index.versions.first().is_some_and(|first| version.name >= first.name)
        };
        if let Some(version) = there.iter().find(is_foreign) {
            let problem = format!(
                "it holds {}, which this `output` did not publish; choose another folder",
                version.name
            );
            return Err(io::Error::other(problem));
        }
        for version in index.versions.iter().filter(|version| !there.contains(version)) {
            let mut files =
                fs::read_dir(folder.join(&version.name))?.collect::<io::Result<Vec<_>>>()?;
            // The manifest sorts first, and must come last.
            files.sort_by_key(|file| std::cmp::Reverse(file.file_name()));
            for file in files {
                let url = self.at(&format!("{}/{}", version.name, file.file_name().display()));
                self.s3.upload(&file.path(), &url)?;
            }
        }
        self.s3.put(&self.at(Versions::FILE), index.to_json())?;
        for (name, lines) in index.donefiles(&self.url) {
            self.s3.put(&self.at(name), lines.into())?;
        }
        let mut retired = there.iter().filter(|version| !index.versions.contains(version));
        retired.try_for_each(|version| self.s3.remove_folder(&self.at(&version.name)))
    }

    fn at(&self, name: &str) -> String {
        format!("{}/{name}", self.url)
    }

    fn complaint(&self, error: io::Error) -> String {
        format!("cannot publish to {} (`publish_to`): {error}", self.url)
    }
}

impl Mirror for S3Mirror {
    fn update(&self, folder: &Path, versions: &Versions) -> Result<(), String> {
        self.copy(folder, versions).map_err(|error| self.complaint(error))
    }
}

impl fmt::Debug for S3Mirror {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.url)
    }
}
