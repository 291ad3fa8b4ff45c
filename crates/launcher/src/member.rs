//! How the launcher names a process.

use std::fmt;

/// The most processes of one role or stage that a count may ask for.
pub const MAX_PER_ROLE: usize = 1024;

/// One process of the cluster, by role and index. Servers sort first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Member {
    Server(usize),
    /// Counted through all the stages.
    HeterWorker(usize),
    Trainer(usize),
}

impl Member {
    pub fn is_server(self) -> bool {
        matches!(self, Member::Server(_))
    }

    pub fn is_trainer(self) -> bool {
        matches!(self, Member::Trainer(_))
    }
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Member::Server(index) => write!(f, "server {index}"),
            Member::HeterWorker(index) => write!(f, "heter worker {index}"),
            Member::Trainer(index) => write!(f, "trainer {index}"),
        }
    }
}
