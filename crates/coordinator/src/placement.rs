//! Works out shard maps: the first of a generation, the one after a server is lost, and the one to
//! move to.

use std::collections::BTreeMap;

use oarlock_table::SHARDS;
use oarlock_wire::proto::{Group, Holder, ShardMap};

pub(crate) type Holders = BTreeMap<u32, Holder>;

/// Shard `n` goes to group `n mod groups`. There must be a holder.
pub(crate) fn even(version: u64, holders: Holders, shares: usize, replicas: usize) -> ShardMap {
    let groups = groups(&holders, replicas);
    let shards = (0..SHARDS).map(|shard| (shard % groups.len()) as u32).collect();
    ShardMap { version, shards, shares: place_shares(&groups, shares), groups, holders }
}

/// Each holder gets an equal part of the shards, and as few as can be go to a server that lacks them.
pub(crate) fn balanced(
    map: &ShardMap,
    version: u64,
    holders: Holders,
    replicas: usize,
) -> ShardMap {
    let mut target = even(version, holders, map.shares.len(), replicas);
    let mut room = vec![0_usize; target.groups.len()];
    target.shards.iter().for_each(|&group| room[group as usize] += 1);
    let led_by = BTreeMap::from_iter(target.servers().zip(0_usize..));
    let mut placed = vec![None; SHARDS];
    // With its primary, else with its standby, else anywhere.
    for choice in 0..3 {
        for (shard, place) in placed.iter_mut().enumerate().filter(|(_, it)| it.is_none()) {
            let holder = map.group_of_shard(shard).holders().nth(choice);
            let wanted = match choice {
                2 => room.iter().position(|&room| room > 0),
                _ => holder.and_then(|holder| led_by.get(&holder).copied()),
            };
            *place = wanted.filter(|&group| room[group] > 0).inspect(|&group| room[group] -= 1);
        }
    }
    target.shards = placed.into_iter().map(|group| group.unwrap_or(0) as u32).collect();
    target
}

/// Standbys take the place of the primaries that are not `kept`. `None` if a group has neither.
pub(crate) fn failed_over(map: &ShardMap, kept: impl Fn(Group, usize) -> bool) -> Option<ShardMap> {
    let fail_over = |&group: &Group| {
        let mut left = group.holders().filter(|&server| kept(group, server)).map(|it| it as u32);
        Some(Group { primary: left.next()?, standby: left.next() })
    };
    let mut map = ShardMap {
        groups: map.groups.iter().map(fail_over).collect::<Option<_>>()?,
        ..map.clone()
    };
    map.holders.retain(|&server, _| map.groups.iter().any(|group| group.primary == server));
    Some(map)
}

/// One for each holder. A standby is on another host if there is one, and otherwise the next server.
pub(crate) fn groups(holders: &Holders, replicas: usize) -> Vec<Group> {
    let host = |holder: &Holder| holder.address.rsplit_once(':').unwrap_or_default().0.to_owned();
    let servers = Vec::from_iter(holders.iter().map(|(&server, holder)| (server, host(holder))));
    let mut loads = vec![0; servers.len()];
    let group = |(at, (primary, host)): (usize, &(u32, String))| {
        let others = (1..servers.len()).map(|offset| (at + offset) % servers.len());
        let standby =
            others.filter(|_| replicas > 1).min_by_key(|&it| (servers[it].1 == *host, loads[it]));
        standby.into_iter().for_each(|standby| loads[standby] += 1);
        Group { primary: *primary, standby: standby.map(|standby| servers[standby].0) }
    };
    servers.iter().enumerate().map(group).collect()
}

/// A share stays with the server that the program gives it to, while that is there.
fn place_shares(groups: &[Group], shares: usize) -> Vec<u32> {
    let own = |share| groups.iter().position(|group| group.primary as usize == share);
    let mut loads =
        Vec::from_iter(groups.iter().map(|it| usize::from((it.primary as usize) < shares)));
    let place = |share| {
        own(share).unwrap_or_else(|| {
            let least = (0..groups.len()).min_by_key(|&group| loads[group]).unwrap_or(0);
            loads[least] += 1;
            least
        }) as u32
    };
    (0..shares).map(place).collect()
}

/// How many shards each server holds, as primary and as standby.
pub(crate) fn loads(map: &ShardMap) -> BTreeMap<usize, [u32; 2]> {
    let mut loads = BTreeMap::<usize, [u32; 2]>::new();
    for shard in 0..SHARDS {
        for (role, server) in map.group_of_shard(shard).holders().enumerate() {
            loads.entry(server).or_default()[role] += 1;
        }
    }
    loads
}

/// The shards that some server lacks, and holds under `target`.
pub(crate) fn shards_to_copy(map: &ShardMap, target: &ShardMap) -> usize {
    let is_copied = |&shard: &usize| {
        target.group_of_shard(shard).holders().any(|it| !map.group_of_shard(shard).is_held_by(it))
    };
    (0..SHARDS).filter(is_copied).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A server for each letter, which names its host. A space is one that is gone.
    fn on(hosts: &str) -> Holders {
        let servers = (0..).zip(hosts.chars()).filter(|(_, host)| *host != ' ');
        let holder = |index, host| Holder { address: format!("{host}:{index}"), incarnation: 0 };
        servers.map(|(index, host)| (index, holder(index, host))).collect()
    }

    fn standbys(hosts: &str) -> Vec<u32> {
        groups(&on(hosts), 2).iter().filter_map(|group| group.standby).collect()
    }

    #[test]
    fn a_standby_is_on_another_host_where_there_is_one() {
        assert_eq!(standbys("aaa"), [1, 2, 0]);
        assert_eq!(standbys("aabb"), [2, 3, 0, 1]);
        assert_eq!(standbys("aab"), [2, 2, 0]);
        assert!(standbys("a").is_empty());
    }

    #[test]
    fn only_the_shards_that_must_move_do() {
        let mut map = even(1, on("aa"), 2, 1);
        for (hosts, moved) in [("aaaa", 2048), ("aaa", 1024), (" aa", 1366), ("aaa", 1366)] {
            let target = balanced(&map, 2, on(hosts), 1);
            assert_eq!(shards_to_copy(&map, &target), moved, "{hosts}");
            let even = SHARDS as u32 / target.groups.len() as u32;
            assert!(target.is_sound(2) && loads(&target).values().all(|it| it[0] - even <= 1));
            map = target;
        }
    }

    #[test]
    fn a_failover_needs_a_holder_for_every_group() {
        let map = even(1, on("aaaa"), 4, 2);
        let without = |lost: &[usize]| failed_over(&map, |_, server| !lost.contains(&server));
        let left = without(&[0, 2]).unwrap();
        assert!(left.is_sound(4) && left.servers().eq([1, 3]));
        assert_eq!(without(&[1, 2]), None);
    }
}
