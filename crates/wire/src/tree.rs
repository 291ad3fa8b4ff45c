//! The fixed binary tree over lane numbers by which a sync step's dense gradients are summed.
//!
//! Each node is the sum of its two children, and addition commutes, so the root has the same bits
//! whichever process adds which node, and in whatever order they come.

use std::collections::BTreeMap;
use std::ops::Range;

/// Holds the sums of subtrees whose siblings have yet to come.
pub struct LaneTree<T> {
    lanes: u32,
    /// By first lane, each with the lane after its last.
    waiting: BTreeMap<u32, (u32, T)>,
}

pub enum Insertion<T> {
    Waits,
    /// The caller is to add these two, and insert the sum for these lanes.
    Add(Range<u32>, T, T),
}

impl<T> LaneTree<T> {
    pub fn new(lanes: u32) -> Self {
        Self { lanes, waiting: BTreeMap::new() }
    }

    /// Whether these lanes are all that lie under one node.
    pub fn is_subtree(&self, &Range { start, end }: &Range<u32>) -> bool {
        start < end && end <= self.lanes && {
            let size = (end - start).next_power_of_two();
            start.is_multiple_of(size) && end == self.lanes.min(start + size)
        }
    }

    /// `lanes` must be a subtree that overlaps none that is here.
    pub fn insert(&mut self, lanes: Range<u32>, sum: T) -> Insertion<T> {
        if let Some(sibling) = self.sibling(&lanes)
            && self.waiting.get(&sibling.start).is_some_and(|(end, _)| *end == sibling.end)
            && let Some((_, other)) = self.waiting.remove(&sibling.start)
        {
            let parent = lanes.start.min(sibling.start)..lanes.end.max(sibling.end);
            return Insertion::Add(parent, other, sum);
        }
        self.waiting.insert(lanes.start, (lanes.end, sum));
        Insertion::Waits
    }

    pub fn sums(&self) -> impl ExactSizeIterator<Item = &T> {
        self.waiting.values().map(|(_, sum)| sum)
    }

    /// In lane order. Once every lane is in, only the root is left.
    pub fn drain(&mut self) -> impl Iterator<Item = (Range<u32>, T)> + use<T> {
        std::mem::take(&mut self.waiting).into_iter().map(|(start, (end, sum))| (start..end, sum))
    }

    /// `None` for the root. A node with no lanes to its right stands for its parent.
    fn sibling(&self, &Range { start, end }: &Range<u32>) -> Option<Range<u32>> {
        let size = (end - start).next_power_of_two();
        if end < self.lanes && start & size == 0 {
            return Some(end..self.lanes.min(end + size));
        }
        (start > 0).then(|| start - (1 << start.trailing_zeros())..start)
    }
}

/// Adds up subtrees, which are in lane order, as the tree does when it has no other lanes.
pub fn sum_subtrees<T>(mut sums: Vec<(Range<u32>, T)>, add: &impl Fn(T, T) -> T) -> Option<T> {
    let (first, last) = (sums.first()?.0.start, sums.last()?.0.start);
    let Some(level) = (first ^ last).checked_ilog2() else {
        return sums.into_iter().map(|(_, sum)| sum).reduce(add);
    };
    let middle = sums.partition_point(|(lanes, _)| lanes.start >> level == first >> level);
    let right = sums.split_off(middle.clamp(1, sums.len() - 1));
    [sums, right].into_iter().filter_map(|half| sum_subtrees(half, add)).reduce(add)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The subtrees that are left, with the shape of each one's sum.
    fn sum(lanes: u32, parts: Vec<(Range<u32>, String)>) -> Vec<(Range<u32>, String)> {
        let mut tree = LaneTree::new(lanes);
        for (range, sum) in parts {
            assert!(tree.is_subtree(&range));
            let mut insertion = tree.insert(range, sum);
            while let Insertion::Add(range, one, other) = insertion {
                insertion = tree.insert(range, add(one, other));
            }
        }
        tree.drain().collect()
    }

    fn add(one: String, other: String) -> String {
        format!("({} {})", (&one).min(&other), (&one).max(&other))
    }

    fn leaves(lanes: impl Iterator<Item = u32>) -> Vec<(Range<u32>, String)> {
        lanes.map(|lane| (lane..lane + 1, format!("{lane:02}"))).collect()
    }

    #[test]
    fn the_sum_has_one_shape_whoever_adds_and_in_any_order() {
        assert_eq!(sum(5, leaves(0..5)), [(0..5, "(((00 01) (02 03)) 04)".into())]);
        for lanes in 1..40 {
            let whole = sum(lanes, leaves(0..lanes));
            assert_eq!(whole.len(), 1);
            for share in 1..=lanes {
                let of =
                    |trainer| leaves((0..lanes).rev().filter(|lane| lane / share % 3 == trainer));
                let sent = [2, 0, 1].map(|trainer| sum(lanes, of(trainer))).concat();
                assert_eq!(sum(lanes, sent), whole);
            }
            assert_eq!(sum_subtrees(leaves(0..lanes), &add).as_ref(), Some(&whole[0].1));
        }
    }
}
