//! Who takes part in a collective.

use std::fmt;

use super::{Role, RoleKind};

/// The processes that take part in a collective. Heter workers take part in none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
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
pub(crate) struct Member {
    kind: RoleKind,
    index: usize,
}

impl Group {
    /// What pslib calls the group, and its folder in a file store.
    pub(crate) fn pslib_name(self) -> &'static str {
        match self {
            Group::Worker => "trainer",
            Group::Server => "pserver",
            Group::All => "all",
        }
    }

    pub(crate) fn size(self, role: &Role) -> usize {
        self.members(role).len()
    }

    pub(crate) fn rank(self, role: &Role) -> Option<usize> {
        self.members(role).iter().position(|&member| member == Member::of(role))
    }

    /// In rank order.
    pub(crate) fn members(self, role: &Role) -> Vec<Member> {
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
    pub fn first(kind: RoleKind) -> Member {
        Member { kind, index: 0 }
    }

    pub fn is_trainer(self) -> bool {
        self.kind == RoleKind::Trainer
    }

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
