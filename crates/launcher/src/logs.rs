//! The log folder: a log for each process, `pids.json` and `targets.json`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use crate::error::Cause;
use crate::member::Member;
use crate::process::Process;
use crate::progress::PROGRESS_PREFIX;

const PIDS: &str = "pids.json";
const TARGETS: &str = "targets.json";
const TAIL_LINES: usize = 20;
const TAIL_BYTES: u64 = 8 << 10;

pub(crate) struct LogDir {
    path: PathBuf,
    names: BTreeMap<Member, String>,
}

impl LogDir {
    /// As in Paddle, each role's logs are numbered from 0 on every machine.
    pub fn create(path: &Path, members: impl Iterator<Item = Member>) -> Result<LogDir, Cause> {
        fs::create_dir_all(path).map_err(cannot_write(path))?;
        // An earlier run's ids may belong to strangers by now.
        fs::remove_file(path.join(PIDS)).ok();
        fs::remove_file(path.join(TARGETS)).ok();
        let mut counts = BTreeMap::new();
        let names = members.map(|member| {
            let stem = match member {
                Member::Server(_) => "serverlog",
                Member::HeterWorker(_) => "heterlog",
                Member::Trainer(_) => "workerlog",
            };
            let number = counts.entry(stem).and_modify(|last| *last += 1).or_insert(0);
            (member, format!("{stem}.{number}"))
        });
        Ok(LogDir { path: path.to_owned(), names: names.collect() })
    }

    /// For one that a resize starts, on a machine that has all of the job.
    pub fn add(&mut self, member: Member) {
        let name = match member {
            Member::Server(index) => format!("serverlog.{index}"),
            Member::HeterWorker(index) => format!("heterlog.{index}"),
            Member::Trainer(index) => format!("workerlog.{index}"),
        };
        if self.names.insert(member, name).is_none() {
            // An earlier run's.
            fs::remove_file(self.path_of(member)).ok();
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn path_of(&self, member: Member) -> PathBuf {
        self.path.join(&self.names[&member])
    }

    /// Empties the member's log and opens it.
    pub fn create_log(&self, member: Member) -> Result<File, Cause> {
        let path = self.path_of(member);
        File::create(&path).map_err(cannot_write(&path))?;
        self.reopen(member)
    }

    /// Opens the member's log for appending, as it has several writers.
    pub fn reopen(&self, member: Member) -> Result<File, Cause> {
        let path = self.path_of(member);
        File::options().create(true).append(true).open(&path).map_err(cannot_write(&path))
    }

    pub fn write_pids(&self, processes: &BTreeMap<Member, Process>) -> Result<(), Cause> {
        let mut pids = BTreeMap::from([("servers", Vec::new()), ("trainers", Vec::new())]);
        for (member, process) in processes {
            let role = match member {
                Member::Server(_) => "servers",
                Member::HeterWorker(_) => "heter_workers",
                Member::Trainer(_) => "trainers",
            };
            pids.entry(role).or_default().push(process.id());
        }
        self.replace(PIDS, serde_json::json!(pids))
    }

    /// The addresses of the processes' metrics, if any, as Prometheus's file discovery reads them.
    pub fn write_targets(&self, addresses: &BTreeMap<Member, String>) -> Result<(), Cause> {
        let target = |(member, address): (&Member, _)| {
            let labels = serde_json::json!({ "process": member.to_string() });
            serde_json::json!({ "targets": [address], "labels": labels })
        };
        if addresses.is_empty() {
            Ok(())
        } else {
            self.replace(TARGETS, addresses.iter().map(target).collect())
        }
    }

    /// In one step, so that a reader never sees half of it.
    fn replace(&self, name: &str, json: serde_json::Value) -> Result<(), Cause> {
        let path = self.path.join(name);
        let draft = self.path.join(format!(".{name}.{}", std::process::id()));
        let written = fs::write(&draft, format!("{json}\n"));
        written.and_then(|()| fs::rename(&draft, &path)).map_err(cannot_write(&path))
    }

    /// The last lines of the member's log, without the progress lines that would bury an error.
    pub fn tail(&self, member: Member) -> Vec<String> {
        let end = read_end(&self.path_of(member)).unwrap_or_default();
        let end = String::from_utf8_lossy(&end);
        let mut lines: Vec<_> = end.trim_end().lines().map(str::to_owned).collect();
        if lines.iter().any(|line| !line.starts_with(PROGRESS_PREFIX)) {
            lines.retain(|line| !line.starts_with(PROGRESS_PREFIX));
        }
        lines.split_off(lines.len().saturating_sub(TAIL_LINES))
    }
}

fn read_end(path: &Path) -> io::Result<Vec<u8>> {
    let mut file = File::open(path)?;
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
    let mut end = Vec::new();
    file.take(TAIL_BYTES).read_to_end(&mut end)?;
    Ok(end)
}

fn cannot_write(path: &Path) -> impl FnOnce(io::Error) -> Cause {
    move |error| Cause::LogDir { path: path.to_owned(), error }
}
