//! Tables that outgrow one machine. Each holder has a share of the rows, and a front has the dense
//! network and gathers rows from them.
//!
//! The front alone follows the versions. Every request of its names one, which a holder loads when
//! it is first asked and keeps while it is asked for.

mod front;
mod holder;

use std::fmt;

use oarlock_storage::saved::{Saved, Share, Version};
use serde::{Deserialize, Serialize};

pub(crate) use self::front::{Holders, is_unreachable};
pub(crate) use self::holder::Holder;

pub(crate) const ROUTE: &str = "/rows";

/// The first line of a request. Its keys follow, as little-endian u64.
#[derive(Clone, Serialize, Deserialize)]
struct Ask {
    version: VersionId,
    wanted: Wanted,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct VersionId {
    /// The version's folder in `published`, if it is in there.
    name: Option<String>,
    fingerprint: u64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Wanted {
    /// A [`Readiness`], as JSON.
    Readiness,
    /// Of this table, as little-endian f32.
    Rows(usize),
    /// A byte for each key, which is 1 if this table has it.
    Presence(usize),
}

#[derive(Serialize, Deserialize)]
struct Readiness {
    share: Share,
    /// Or else it is being loaded.
    is_ready: bool,
}

impl VersionId {
    pub fn of(saved: &Saved) -> Self {
        let name = saved.folder().file_name().and_then(|name| name.to_str());
        let name = name.filter(|name| Version::is_name(name));
        Self { name: name.map(Into::into), fingerprint: saved.fingerprint() }
    }
}

/// A published version's own name, or else a hash of the model's files.
impl fmt::Display for VersionId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.name {
            Some(name) => f.write_str(name),
            None => write!(f, "{:016x}", self.fingerprint),
        }
    }
}
