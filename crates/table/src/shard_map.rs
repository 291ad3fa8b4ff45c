//! Which server holds each shard, and the order in which a batch's keys go out.

use std::ops::Range;

use crate::hash::{PARTITION_BITS, SHARDS, mix, partition_of, shard_of};

#[derive(Debug, Clone, PartialEq)]
pub struct ShardMap {
    /// Requests name it, so that a server can tell one that was routed by another map.
    pub version: u64,
    servers: usize,
    holders: Box<[u32; SHARDS]>,
}

impl ShardMap {
    /// The first map of a job, by which saved files are laid out too.
    pub fn even(servers: usize) -> Self {
        let holders = Box::new(std::array::from_fn(|shard| (shard % servers) as u32));
        Self { version: 1, servers, holders }
    }

    /// `None` unless it gives every shard to one of the `servers`.
    pub fn new(version: u64, servers: usize, holders: Vec<u32>) -> Option<Self> {
        let is_sound = holders.iter().all(|&holder| (holder as usize) < servers);
        Some(Self { version, servers, holders: holders.try_into().ok().filter(|_| is_sound)? })
    }

    pub fn servers(&self) -> usize {
        self.servers
    }

    pub fn holders(&self) -> &[u32] {
        &self.holders[..]
    }

    /// Sorts keys by server, and within one by partition, so that each of a server's threads finds
    /// its own keys in one run.
    pub fn route(&self, keys: &[u64]) -> Route {
        let bucket = |&key: &u64| {
            let hash = mix(key);
            self.holders[shard_of(hash)] << PARTITION_BITS | partition_of(hash) as u32
        };
        let mut places = Vec::from_iter(keys.iter().map(bucket));
        let mut starts = vec![0_u32; (self.servers << PARTITION_BITS) + 1];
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

#[derive(Default)]
pub struct Route {
    pub keys: Vec<u64>,
    /// For each key that was given, its place in `keys`.
    pub places: Vec<u32>,
    bounds: Vec<usize>,
}

impl Route {
    /// Of the keys that go to `server`.
    pub fn range(&self, server: usize) -> Range<usize> {
        self.bounds[server]..self.bounds[server + 1]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hash::server_of;

    #[test]
    fn keys_follow_the_map_in_order_of_partition() {
        let keys = Vec::from_iter(0..1000);
        let turned = ShardMap::even(3).holders().iter().map(|holder| (holder + 1) % 3).collect();
        for (map, shift) in [(ShardMap::even(3), 0), (ShardMap::new(2, 3, turned).unwrap(), 1)] {
            let route = map.route(&keys);
            assert!(route.places.iter().map(|&at| route.keys[at as usize]).eq(0..1000));
            for server in 0..3 {
                let own = &route.keys[route.range(server)];
                assert!(own.iter().all(|&key| (server_of(key, 3) + shift) % 3 == server));
                assert!(own.is_sorted_by_key(|&key| partition_of(mix(key))));
            }
        }
        assert_eq!(ShardMap::new(2, 3, vec![3; SHARDS]), None);
    }
}
