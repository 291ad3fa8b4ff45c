//! The line of `metrics.jsonl` that says which offsets a pass trains on.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::path::Path;

use oarlock_storage::store;
use serde::{Deserialize, Serialize};

use super::note::Pass;
use crate::{Error, Result};

#[derive(Serialize, Deserialize)]
pub(super) struct Record {
    /// The pass's number, from 1.
    trains_on: u64,
    /// By partition, the first offset and the one after the last.
    offsets: BTreeMap<i32, [i64; 2]>,
    day: Option<String>,
}

impl Record {
    pub fn of(number: u64, pass: &Pass) -> Self {
        let offsets = pass.ranges.iter().map(|(&partition, it)| (partition, [it.start, it.end]));
        Self { trains_on: number, offsets: offsets.collect(), day: pass.day.clone() }
    }

    /// The passes that a run's weights came from. One that was rolled back is replaced by the later
    /// one of its number.
    pub fn read_passes(path: &Path) -> Result<Vec<Pass>> {
        let refuse = |why: String| {
            Error::usage(format!("cannot replay {} (`online.replay`): {why}", path.display()))
        };
        let (file, mut passes) = (store::of(path).open(path), Vec::new());
        for line in BufReader::new(file.map_err(|it| refuse(it.to_string()))?).split(b'\n') {
            let line = line.map_err(|it| refuse(it.to_string()))?;
            let Ok(Self { trains_on, offsets, day }) = serde_json::from_slice(&line) else {
                continue;
            };
            let is_sound = !offsets.is_empty()
                && offsets.values().all(|&[start, end]| (0..end).contains(&start))
                && day.as_deref().and_then(crate::fleet::options::online::parse_day).is_some();
            if !(is_sound && (1..=passes.len() as u64 + 1).contains(&trains_on)) {
                return Err(refuse(format!(
                    "its record of pass {} is missing or damaged",
                    trains_on.min(passes.len() as u64 + 1)
                )));
            }
            passes.truncate(trains_on as usize - 1);
            let ranges =
                offsets.into_iter().map(|(partition, [start, end])| (partition, start..end));
            passes.push(Pass { ranges: ranges.collect(), day, ..Pass::default() });
        }
        if passes.is_empty() {
            return Err(refuse(
                "it records no pass; give the metrics.jsonl of a run on this topic".into(),
            ));
        }
        Ok(passes)
    }
}
