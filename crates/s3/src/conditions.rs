//! Conditional writes, and a check that the server heeds them.

use std::io;

use object_store::{PutMode, UpdateVersion};

use crate::S3;
use crate::bucket::Bucket;
use crate::fault::mistake;

impl S3 {
    /// Writes `new` only if the object holds `old`, or with `None` only if there is none. Gives
    /// whether it did, or a rival wrote the very same.
    pub fn swap(self, url: &str, old: Option<&[u8]>, new: &[u8]) -> io::Result<bool> {
        let (bucket, key) = Bucket::locate(url)?;
        let mode = match (self.get(url)?, old) {
            (None, None) => PutMode::Create,
            (Some((bytes, meta)), Some(old)) if bytes == old => if_match(meta.tag),
            _ => return Ok(false),
        };
        match self.send(&bucket, &key, new.to_vec(), mode) {
            // An earlier try, whose answer was lost, may be what broke the condition.
            Err(fault) if fault.is_unmet_condition() => {
                Ok(self.get(url)?.is_some_and(|(bytes, _)| bytes == new))
            }
            outcome => Ok(outcome.map(|_| true)?),
        }
    }

    /// Some servers accept a condition and ignore it. This tries both kinds at `url`, which is unused.
    pub fn check_conditions(self, url: &str) -> io::Result<()> {
        let (bucket, key) = Bucket::locate(url)?;
        // The same bytes each time, so that a repeated try finds the same tag.
        let send = |mode| self.send(&bucket, &key, b"probe".to_vec(), mode);
        let tag = send(PutMode::Overwrite)?.unwrap_or_default();
        let cases = [
            ("If-None-Match", PutMode::Create, false),
            ("If-Match", if_match(format!("\"{:032x}\"", 0)), false),
            ("If-Match", if_match(tag), true),
        ];
        let checked = cases.into_iter().try_for_each(|(header, mode, holds)| match send(mode) {
            Ok(_) if holds => Ok(()),
            Err(fault) if fault.is_unmet_condition() && !holds => Ok(()),
            Err(fault) if !fault.is_unmet_condition() && !fault.is_unimplemented() => {
                Err(fault.into())
            }
            _ => Err(mistake(format!(
                "{} does not support conditional writes ({header}), which keep two jobs from writing to one place; upgrade it, or use a shared folder",
                bucket.server
            ))),
        });
        S3::HASTY.delete_key(&bucket, &key).ok();
        checked
    }
}

fn if_match(tag: String) -> PutMode {
    PutMode::Update(UpdateVersion { e_tag: Some(tag), version: None })
}
