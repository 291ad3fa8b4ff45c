//! `hdfs:` paths, through the commands of a Hadoop client.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::access::{Access, Reader, is_remote};
use super::command::{CommandOutput, Given};
use super::patterns::{Listed, check_not_a_table_log, is_hidden_from};

const MAX_LISTING_BYTES: u64 = 256 << 20;
const MAX_DEPTH: usize = 32;

/// Lists paths with as few runs of the client as it can, since each starts a JVM.
pub(super) struct Hdfs<'a> {
    access: &'a Access,
    /// Each folder that several patterns lie in, and once it is listed its files' sizes by name.
    shared: HashMap<&'a str, Option<HashMap<String, Option<u64>>>>,
}

#[derive(Debug, PartialEq)]
struct Entry<'a> {
    path: &'a str,
    is_folder: bool,
    size: Option<u64>,
}

pub(super) fn read(access: &Access, file: &str) -> io::Result<Reader> {
    Ok(Box::new(CommandOutput::start("hdfs.cat", &access.hdfs_cat, Given::Argument(file), access)?))
}

impl<'a> Hdfs<'a> {
    pub fn new(access: &'a Access, patterns: &'a [PathBuf]) -> Hdfs<'a> {
        let urls = patterns.iter().filter_map(|pattern| pattern.to_str());
        let folders = urls.filter(|url| !is_glob(url)).filter_map(|url| url.rsplit_once('/'));
        let mut seen = BTreeSet::new();
        let repeated = folders.filter(|(folder, _)| !seen.insert(*folder));
        Hdfs { access, shared: repeated.map(|(folder, _)| (folder, None)).collect() }
    }

    /// The client expands globs.
    pub fn list(&mut self, pattern: &str) -> io::Result<Vec<Listed>> {
        if let Some(size) = self.size_in_shared_folder(pattern) {
            return Ok(vec![Listed { path: pattern.into(), size }]);
        }
        let mut files = BTreeSet::new();
        self.add_files(pattern, 0, &mut files)?;
        Ok(files.into_iter().collect())
    }

    /// `None` unless the folder's listing shows a file of this name.
    fn size_in_shared_folder(&mut self, url: &str) -> Option<Option<u64>> {
        let (folder, name) = url.rsplit_once('/').filter(|_| !is_glob(url))?;
        if self.shared.get(folder)?.is_none() {
            // If it fails, so will the listing of the file, which reports it.
            let listing = self.listing(folder).unwrap_or_default();
            let files = listing.lines().filter_map(entry).filter_map(|entry| {
                let (parent, name) = entry.path.rsplit_once('/').filter(|_| !entry.is_folder)?;
                let is_child = parent.rsplit('/').next() == folder.rsplit('/').next();
                is_child.then(|| (name.to_owned(), entry.size))
            });
            *self.shared.get_mut(folder)? = Some(files.collect());
        }
        self.shared.get(folder)?.as_ref()?.get(name).copied()
    }

    fn add_files(&self, url: &str, depth: usize, files: &mut BTreeSet<Listed>) -> io::Result<()> {
        if depth > MAX_DEPTH {
            return Err(io::Error::other(format!("{url} is over {MAX_DEPTH} folders deep")));
        }
        let (listing, mut folders) = (self.listing(url)?, Vec::new());
        for Entry { path, is_folder, size } in listing.lines().filter_map(entry) {
            check_not_a_table_log(path)?;
            // A recursive listing also shows what is in the folders, which are dealt with here.
            if folders.iter().any(|folder| Path::new(path).starts_with(folder)) {
                continue;
            }
            let found = match url.split_once(':') {
                Some((scheme, _)) if !is_remote(path.as_ref()) => format!("{scheme}:{path}"),
                _ => path.to_owned(),
            };
            // A glob's listing shows what is in the folders that it matches, hidden ones too.
            let is_wanted = !is_hidden_from(url, path);
            if !is_folder {
                files.extend(is_wanted.then(|| Listed { path: found.into(), size }));
            } else if Path::new(&found) != Path::new(url) {
                folders.push(path);
                if is_wanted {
                    self.add_files(&found, depth + 1, files)?;
                }
            }
        }
        Ok(())
    }

    fn listing(&self, url: &str) -> io::Result<String> {
        let list = &self.access.hdfs_list;
        let output = CommandOutput::start("hdfs.list", list, Given::Argument(url), self.access)?;
        let mut listing = String::new();
        if output.take(MAX_LISTING_BYTES).read_to_string(&mut listing)? as u64 == MAX_LISTING_BYTES
        {
            return Err(io::Error::other("`data.hdfs.list` prints too much to be a listing"));
        }
        Ok(listing)
    }
}

/// Hadoop's client tells a missing path from other failures only in words. A shell uses the same
/// ones for a missing client, so they must come with the path's name.
pub(super) fn is_absence(path: &Path, failure: &io::Error) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    failure.to_string().lines().any(|line| line.contains("No such file") && line.contains(&*name))
}

fn is_glob(url: &str) -> bool {
    url.contains(['*', '?', '[', '{'])
}

/// Reads a line of `hadoop fs -ls`, or a bare path. Others, such as `Found 3 items`, name nothing.
fn entry(line: &str) -> Option<Entry<'_>> {
    if line.starts_with('/') || is_remote(line.as_ref()) {
        return Some(Entry { path: line, is_folder: false, size: None });
    }
    let permissions = line.get(1..10)?;
    if !permissions.bytes().all(|flag| b"rwxsStT-".contains(&flag)) {
        return None;
    }
    // An owner or a group may hold spaces, so the fields are found from the date and the time.
    let is_like = |field: &str, form: &str| {
        field.len() == form.len()
            && field
                .bytes()
                .zip(form.bytes())
                .all(|(a, b)| a == b || b == b'0' && a.is_ascii_digit())
    };
    let (mut before, mut rest) = (["", ""], line);
    loop {
        let (field, after) = rest.split_once(' ')?;
        rest = after.trim_start_matches(' ');
        if is_like(before[1], "0000-00-00") && is_like(field, "00:00") {
            return Some(Entry {
                path: rest,
                is_folder: line.starts_with('d'),
                size: before[0].parse().ok(),
            });
        }
        before = [before[1], field];
    }
}
