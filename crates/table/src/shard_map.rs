//! Where each shard's keys go, and the order in which a batch's go out.

use std::ops::Range;
use std::sync::Arc;

use crate::hash::{PARTITION_BITS, SHARDS, mix, partition_of, shard_of};

/// Shards that have the same holders make a group, and a request goes to each group.
#[derive(Debug, Clone, PartialEq)]
pub struct ShardMap {
    /// Requests name it, so that a server can tell one that was routed by another map.
    pub version: u64,
    /// For each group, the shares of the dense weights that go with it.
    shares: Vec<Arc<[usize]>>,
    holders: Box<[u32; SHARDS]>,
}

impl ShardMap {
    /// The first map of a job: a group and a dense share for each server.
    pub fn even(servers: usize) -> Self {
        let holders = Box::new(std::array::from_fn(|shard| (shard % servers) as u32));
        Self { version: 1, shares: (0..servers).map(|share| [share].into()).collect(), holders }
    }

    /// `None` unless it gives every shard to one of the groups.
    pub fn new(version: u64, shares: Vec<Arc<[usize]>>, holders: Vec<u32>) -> Option<Self> {
        let is_sound = holders.iter().all(|&holder| (holder as usize) < shares.len());
        Some(Self { version, shares, holders: holders.try_into().ok().filter(|_| is_sound)? })
    }

    pub fn groups(&self) -> usize {
        self.shares.len()
    }

    pub fn shares(&self, group: usize) -> &Arc<[usize]> {
        &self.shares[group]
    }

    /// Sorts keys by group, and within one by partition, so that each of a server's threads finds
    /// its own keys in one run.
    pub fn route(&self, keys: &[u64]) -> Route {
        let bucket = |&key: &u64| {
            let hash = mix(key);
            self.holders[shard_of(hash)] << PARTITION_BITS | partition_of(hash) as u32
        };
        let mut places = Vec::from_iter(keys.iter().map(bucket));
        let mut starts = vec![0_u32; (self.groups() << PARTITION_BITS) + 1];
        places.iter().for_each(|&bucket| starts[bucket as usize + 1] += 1);
        (1..starts.len()).for_each(|bucket| starts[bucket] += starts[bucket - 1]);
        let bounds = starts.iter().step_by(1 << PARTITION_BITS).map(|&at| at as usize).collect();
        let mut sorted = vec![0; keys.len()];
        for (place, &key) in places.iter_mut().zip(keys) {
            let next = &mut starts[*place as usize];
            (sorted[*next as usize], *place) = (key, *next);
            *next += 1;
        }
        Route { keys: sorted, places, bounds }
    }
}

/// Some of the shards.
#[derive(Debug, Clone, PartialEq)]
pub struct ShardSet(Box<[bool; SHARDS]>);

impl ShardSet {
    pub fn of(has: impl FnMut(usize) -> bool) -> Self {
        Self(Box::new(std::array::from_fn(has)))
    }

    /// One server's under [`ShardMap::even`].
    pub fn even(server: usize, servers: usize) -> Self {
        Self::of(|shard| shard % servers == server)
    }

    pub fn has(&self, shard: usize) -> bool {
        self.0[shard]
    }

    pub fn shards(&self) -> impl Iterator<Item = usize> {
        (0..SHARDS).filter(|&shard| self.0[shard])
    }

    #[inline]
    pub fn has_key(&self, key: u64) -> bool {
        self.0[shard_of(mix(key))]
    }

    /// The records whose keys it has, of those in `bytes`, which are each `len` long.
    pub fn select(&self, bytes: &[u8], len: usize) -> Vec<u8> {
        let mut selected = Vec::with_capacity(bytes.len() / 2);
        for record in bytes.chunks_exact(len) {
            if self.has_key(bytemuck::pod_read_unaligned(&record[..8])) {
                selected.extend_from_slice(record);
            }
        }
        selected
    }
}

#[derive(Default)]
pub struct Route {
    pub keys: Vec<u64>,
    /// For each key that was given, its place in `keys`.
    pub places: Vec<u32>,
    bounds: Vec<usize>,
}

impl Route {
    /// Of keys that stay in this process, as one group.
    pub fn unsorted(keys: &[u64]) -> Self {
        let places = (0..keys.len() as u32).collect();
        Self { keys: keys.into(), places, bounds: vec![0, keys.len()] }
    }

    /// Of the keys that go to `group`.
    pub fn range(&self, group: usize) -> Range<usize> {
        self.bounds[group]..self.bounds[group + 1]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hash::server_of;

    #[test]
    fn keys_follow_the_map_in_order_of_partition() {
        let keys = Vec::from_iter(0..1000);
        let turned = (0..SHARDS as u32).map(|shard| (shard + 1) % 3).collect();
        let shares = || ShardMap::even(3).shares;
        for (map, shift) in
            [(ShardMap::even(3), 0), (ShardMap::new(2, shares(), turned).unwrap(), 1)]
        {
            let route = map.route(&keys);
            assert!(route.places.iter().map(|&at| route.keys[at as usize]).eq(0..1000));
            for server in 0..3 {
                let own = &route.keys[route.range(server)];
                assert!(own.iter().all(|&key| (server_of(key, 3) + shift) % 3 == server));
                assert!(own.is_sorted_by_key(|&key| partition_of(mix(key))));
            }
        }
        assert_eq!(ShardMap::new(2, shares(), vec![3; SHARDS]), None);
    }
}
