/// Numbers distinct keys in order of first appearance. Clearing keeps its memory.
#[derive(Default)]
pub struct KeyIndex {
    /// Open addressing, at most a quarter full: a key's number plus one, or 0.
    slots: Vec<u32>,
    keys: Vec<u64>,
}

impl KeyIndex {
    pub fn clear(&mut self) {
        if !self.keys.is_empty() {
            self.slots.fill(0);
            self.keys.clear();
        }
    }

    /// The distinct keys, by number.
    pub fn keys(&self) -> &[u64] {
        &self.keys
    }

    /// The memory that it holds.
    pub fn bytes(&self) -> usize {
        size_of_val(&self.slots[..]) + size_of_val(&self.keys[..])
    }

    /// Appends each key's number to `numbers`.
    pub fn number_all(&mut self, keys: &[u64], numbers: &mut Vec<u32>) {
        self.reserve(keys.len());
        let (shift, mask) = self.geometry();
        let (mut len, start) = (self.keys.len(), numbers.len());
        self.keys.resize(len + keys.len(), 0);
        numbers.resize(start + keys.len(), 0);
        let (slots, distinct) = (&mut self.slots[..], &mut self.keys[..]);
        for (&key, out) in keys.iter().zip(&mut numbers[start..]) {
            // Whether a key is new cannot be predicted, so every key is written as if it were.
            distinct[len] = key;
            let mut slot = first_slot(key, shift);
            loop {
                let number = slots[slot].wrapping_sub(1).min(len as u32);
                if distinct[number as usize] == key {
                    (slots[slot], *out) = (number + 1, number);
                    len += usize::from(number as usize == len);
                    break;
                }
                slot = (slot + 1) & mask;
            }
        }
        self.keys.truncate(len);
    }

    fn reserve(&mut self, more: usize) {
        // A sparse index saves more in probes than it costs in cache.
        let wanted = ((self.keys.len() + more) * 4).max(16).next_power_of_two();
        if wanted <= self.slots.len() {
            return;
        }
        self.slots = vec![0; wanted];
        let (shift, mask) = self.geometry();
        for (number, &key) in (1..).zip(&self.keys) {
            let mut slot = first_slot(key, shift);
            while self.slots[slot] != 0 {
                slot = (slot + 1) & mask;
            }
            self.slots[slot] = number;
        }
    }

    fn geometry(&self) -> (u32, usize) {
        (64 - self.slots.len().trailing_zeros(), self.slots.len() - 1)
    }
}

/// A folded multiply, then one more: strided keys stay spread, and it is unrelated to the shard.
#[inline(always)]
fn first_slot(key: u64, shift: u32) -> usize {
    let product = u128::from(key) * 0x2d35_8dcc_aa6c_78a5;
    (((product >> 64) as u64 ^ product as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> shift)
        as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_follow_first_appearance_through_growth_and_clearing() {
        let mut index = KeyIndex::default();
        for _ in 0..2 {
            let keys: Vec<u64> =
                (0..5000_u64).map(|at| (at % 1700) << 40).chain([u64::MAX]).collect();
            let mut numbers = Vec::new();
            keys.chunks(37).for_each(|keys| index.number_all(keys, &mut numbers));
            assert!(numbers.iter().copied().eq((0..5000).map(|at| at % 1700).chain([1700])));
            assert!(numbers.iter().map(|&number| index.keys()[number as usize]).eq(keys));
            index.clear();
        }
    }
}
