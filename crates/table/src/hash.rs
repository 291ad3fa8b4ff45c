//! The hash that places keys. Starting values and saved files depend on it, so it never changes.

/// Enough that 100 servers hold equal shares within 3%.
const SHARD_BITS: u32 = 12;
pub const SHARDS: usize = 1 << SHARD_BITS;
/// A table's partitions grow one at a time, and are what threads share out.
pub(crate) const PARTITION_BITS: u32 = 6;
pub(crate) const PARTITIONS: usize = 1 << PARTITION_BITS;

/// The SplitMix64 finaliser: a bijection that spreads sequential and strided keys evenly.
#[inline(always)]
pub fn mix(key: u64) -> u64 {
    let key = (key ^ (key >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let key = (key ^ (key >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    key ^ (key >> 31)
}

#[inline(always)]
pub(crate) fn shard_of(hash: u64) -> usize {
    (hash >> (64 - SHARD_BITS)) as usize
}

/// Partitions follow each other in the order of [`sort_key`].
#[inline(always)]
pub(crate) fn partition_of(hash: u64) -> usize {
    (below_shard(hash) >> (64 - PARTITION_BITS)) as usize
}

#[inline]
pub fn shard_of_key(key: u64) -> usize {
    shard_of(mix(key))
}

/// Which server holds the key, until any shard has moved.
#[inline]
pub fn server_of(key: u64, servers: usize) -> usize {
    (shard_of(mix(key)) as u32 % servers as u32) as usize
}

/// The hash without its shard, for placing a key within a server.
#[inline(always)]
pub(crate) fn below_shard(hash: u64) -> u64 {
    hash << SHARD_BITS
}

/// What the records of a model, and the rows on a disk tier, are in order of. Within one server it
/// is spread evenly over all of u64.
#[inline]
pub fn sort_key(key: u64) -> u64 {
    mix(key).rotate_left(SHARD_BITS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hash_is_frozen() {
        // The first output of SplitMix64 from the seed 0.
        assert_eq!(mix(0x9e37_79b9_7f4a_7c15), 0xe220_a839_7b1d_cdaf);
        assert_eq!(server_of(0x9e37_79b9_7f4a_7c15, 4096), 0xe22);
    }

    #[test]
    fn servers_get_even_shares_of_sequential_and_strided_keys() {
        for (servers, stride) in [(2, 1), (3, 1000), (8, 1 << 32), (8, 4096), (100, 1)] {
            let mut rows = vec![0_usize; servers];
            (0..servers as u64 * 20_000)
                .for_each(|key| rows[server_of(key * stride, servers)] += 1);
            assert!(rows.iter().all(|rows| rows.abs_diff(20_000) < 1000), "{rows:?}");
        }
    }
}
