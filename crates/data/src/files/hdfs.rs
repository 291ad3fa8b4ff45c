//! `hdfs:` paths, through the commands of a Hadoop client.

use std::collections::BTreeSet;
use std::io::{self, Read};
use std::path::Path;

use super::access::{Access, Reader, is_remote};
use super::command::{CommandOutput, Given};
use super::patterns::is_hidden_from;

const MAX_LISTING_BYTES: u64 = 256 << 20;
const MAX_DEPTH: usize = 32;
/// Permissions, copies, owner, group, size, date and time.
const FIELDS_BEFORE_PATH: usize = 7;

pub(super) struct Hdfs<'a>(pub &'a Access);

#[derive(Debug, PartialEq)]
enum Entry<'a> {
    File(&'a str),
    Folder(&'a str),
}

impl Hdfs<'_> {
    /// The client expands globs.
    pub fn list(&self, pattern: &str) -> io::Result<Vec<String>> {
        let mut files = BTreeSet::new();
        self.add_files(pattern, 0, &mut files)?;
        Ok(files.into_iter().collect())
    }

    pub fn read(&self, file: &str) -> io::Result<Reader> {
        let cat = &self.0.hdfs_cat;
        Ok(Box::new(CommandOutput::start("hdfs.cat", cat, Given::Argument(file), self.0)?))
    }

    fn add_files(&self, url: &str, depth: usize, files: &mut BTreeSet<String>) -> io::Result<()> {
        if depth > MAX_DEPTH {
            return Err(io::Error::other(format!("{url} is over {MAX_DEPTH} folders deep")));
        }
        let (listing, mut folders) = (self.listing(url)?, Vec::new());
        for entry in listing.lines().filter_map(entry) {
            let (Entry::File(path) | Entry::Folder(path)) = entry;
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
            if matches!(entry, Entry::File(_)) {
                files.extend(is_wanted.then_some(found));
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
        let list = &self.0.hdfs_list;
        let output = CommandOutput::start("hdfs.list", list, Given::Argument(url), self.0)?;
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

/// Reads a line of `hadoop fs -ls`, or a bare path. Others, such as `Found 3 items`, name nothing.
fn entry(line: &str) -> Option<Entry<'_>> {
    if line.starts_with('/') || is_remote(line.as_ref()) {
        return Some(Entry::File(line));
    }
    let permissions = line.get(1..10)?;
    if !permissions.bytes().all(|flag| b"rwxsStT-".contains(&flag)) {
        return None;
    }
    let path = (0..FIELDS_BEFORE_PATH)
        .try_fold(line, |rest, _| Some(rest.split_once(' ')?.1.trim_start_matches(' ')))?;
    Some(if line.starts_with('d') { Entry::Folder(path) } else { Entry::File(path) })
}
