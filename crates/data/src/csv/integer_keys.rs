//! Remembers the keys of one column's latest integers, since ids recur and spelling one is slow.

use crate::keys::ColumnKeys;

const SLOT_BITS: u32 = 12;
/// Integers that are looked up together. Those that are new are then spelled, and then hashed, so
/// that no loop has a branch to guess or waits for the digits that it has just written.
const TILE: usize = 128;

#[derive(Default)]
pub(super) struct IntegerKeys(Vec<(i64, u64)>);

impl IntegerKeys {
    /// Appends each one's key, which under either rule is that of its digits.
    pub fn extend<T: Copy + Into<i64>>(
        &mut self,
        keys: ColumnKeys,
        integers: &[T],
        out: &mut Vec<u64>,
    ) {
        self.0.resize(1 << SLOT_BITS, (0, keys.category(b"0")));
        let known = &mut self.0[..1 << SLOT_BITS];
        let mut buffers = [itoa::Buffer::new(); TILE];
        for tile in integers.chunks(TILE) {
            let (start, mut new, mut count) = (out.len(), [0; TILE], 0);
            out.extend(tile.iter().enumerate().map(|(at, &integer)| {
                let (held, key) = known[slot_of(integer.into())];
                new[count % TILE] = at;
                count += usize::from(held != integer.into());
                key
            }));
            let mut texts = [""; TILE];
            for ((text, buffer), &at) in texts.iter_mut().zip(&mut buffers).zip(&new[..count]) {
                *text = buffer.format::<i64>(tile[at].into());
            }
            for (text, &at) in texts.iter().zip(&new[..count]) {
                let (integer, key) = (tile[at].into(), keys.category(text.as_bytes()));
                (known[slot_of(integer)], out[start + at]) = ((integer, key), key);
            }
        }
    }
}

#[inline]
fn slot_of(integer: i64) -> usize {
    (integer.cast_unsigned().wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOT_BITS)) as usize
}

#[test]
fn each_integer_has_the_key_of_its_digits_however_often_it_comes() {
    let (keys, mut known) = (ColumnKeys::new("id"), IntegerKeys::default());
    let integers =
        (0..30_000_i64).map(|at| if at % 3 == 0 { at % 7 } else { at * at % 9001 - 500 });
    let (integers, mut found) = (Vec::from_iter(integers.chain([i64::MIN, i64::MAX])), Vec::new());
    integers.chunks(1000).for_each(|integers| known.extend(keys, integers, &mut found));
    assert!(integers.iter().map(|it| keys.category(it.to_string().as_bytes())).eq(found));
}
