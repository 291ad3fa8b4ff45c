//! Who takes part in a collective.

use std::fmt;

use crate::{Role, RoleKind};

/// A set of the job's processes. Heter trainers are in none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Group {
    /// The trainers, ranked by index.
    Worker,
    /// The servers, ranked by index.
    Server,
    /// The trainers, followed by the servers.
    All,
}

/// One process, as messages and keys name it.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Member {
    kind: RoleKind,
    index: usize,
}

impl Group {
    /// In rank order.
    pub(super) fn members(self, role: &Role) -> Vec<Member> {
        let all_of = |kind, count| (0..count).map(move |index| Member { kind, index });
        let trainers = all_of(RoleKind::Trainer, role.trainer_count());
        let servers = all_of(RoleKind::Server, role.server_endpoints().len());
        match self {
            Group::Worker => trainers.collect(),
            Group::Server => servers.collect(),
            Group::All => trainers.chain(servers).collect(),
        }
    }
}

impl Member {
    pub const STORE_HOST: Member = Member { kind: RoleKind::Server, index: 0 };

    pub fn of(role: &Role) -> Member {
        Member { kind: role.kind(), index: role.index() }
    }

    pub fn key(self) -> String {
        self.to_string().replace(' ', "-")
    }
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Group::Worker => "worker",
            Group::Server => "server",
            Group::All => "all",
        })
    }
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let kind = match self.kind {
            RoleKind::Trainer => "trainer",
            RoleKind::Server => "server",
            RoleKind::HeterTrainer => "heter trainer",
        };
        write!(f, "{kind} {}", self.index)
    }
}
