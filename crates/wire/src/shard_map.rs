//! Reads a shard map: which servers hold a group, and which groups a server holds.

use std::collections::{BTreeMap, BTreeSet};

use crate::limits::MAX_SERVERS;
use crate::proto::{Group, JobState, Rank, ShardMap};

impl ShardMap {
    /// The version of a generation's `number`th map. Those of a later generation are all higher.
    pub fn version_of(generation: u64, number: u64) -> u64 {
        generation << 32 | number
    }

    pub fn generation(&self) -> u64 {
        self.version >> 32
    }

    /// Whether it places every shard and each of the job's `shares`, so that the other methods
    /// cannot panic.
    pub fn is_sound(&self, shares: usize) -> bool {
        let primaries = BTreeSet::from_iter(self.groups.iter().map(|group| group.primary));
        (self.shards.len(), self.shares.len()) == (MAX_SERVERS as usize, shares)
            && self.shards.iter().chain(&self.shares).all(|&at| (at as usize) < self.groups.len())
            && self.groups.len() <= MAX_SERVERS as usize
            && primaries.iter().eq(self.holders.keys())
            && primaries.iter().all(|&server| server < MAX_SERVERS)
            && self.groups.iter().all(|group| {
                group.standby.is_none_or(|it| it != group.primary && primaries.contains(&it))
            })
    }

    pub fn holds(&self, server: usize) -> bool {
        self.holders.contains_key(&(server as u32))
    }

    /// The holders, in the order of their parts in a saved folder. Each is some group's primary.
    pub fn servers(&self) -> impl Iterator<Item = usize> + use<'_> {
        self.holders.keys().map(|&server| server as usize)
    }

    pub fn addresses(&self) -> BTreeMap<u32, String> {
        self.holders.iter().map(|(&server, holder)| (server, holder.address.clone())).collect()
    }

    pub fn group_of_shard(&self, shard: usize) -> Group {
        self.groups[self.shards[shard] as usize]
    }

    pub fn group_of_share(&self, share: usize) -> Group {
        self.groups[self.shares[share] as usize]
    }

    pub fn shares_of(&self, group: u32) -> Vec<usize> {
        (0..self.shares.len()).filter(|&share| self.shares[share] == group).collect()
    }
}

impl Group {
    pub fn holders(self) -> impl Iterator<Item = usize> {
        [self.primary].into_iter().chain(self.standby).map(|server| server as usize)
    }

    pub fn is_held_by(self, server: usize) -> bool {
        self.holders().any(|holder| holder == server)
    }
}

impl JobState {
    /// Larger for a later one.
    pub fn age(&self) -> (u64, u64) {
        (self.map.as_ref().map_or(0, |map| map.version), self.number)
    }

    /// Whether the server that keeps it has the weights that go with it.
    pub fn is_loaded(&self) -> bool {
        !self.progress.is_empty()
    }
}

impl Rank {
    /// Larger for the coordinator that the other gives way to. `server` is the one that has it.
    pub fn order(self, server: usize) -> impl Ord + Copy {
        (self.map_version, self.is_running, std::cmp::Reverse(server))
    }
}
