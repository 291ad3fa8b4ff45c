//! Tells a file's format from its first lines.

use std::collections::HashSet;

use super::counted_slots;
use crate::csv::{Head, Layout, RowKind};
use crate::libsvm::{Parts, is_comment};
use crate::lines::tokens;
use crate::slot_tokens::name_and_value;
use crate::{Dialect, criteo, number, vw};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Detected {
    Csv { has_header: bool },
    Parquet,
    JsonLines,
    Vw,
    Criteo,
    MultiSlot,
    Slot { reversed: bool },
    Libsvm(Dialect),
}

/// The format of space-separated tokens that most of the first lines fit, if any, and whether
/// its labels are written as `label:weight`.
pub(super) fn detect_tokens(head: &Head) -> Option<(Detected, bool)> {
    let lines = head.lines.iter().map(|line| &line.text[..]).filter(|line| !is_comment(line));
    let lines: Vec<&[u8]> = lines.filter(|_| head.kind == RowKind::Delimited).collect();
    let most = |fits: &dyn Fn(&[u8]) -> bool| {
        2 * lines.iter().filter(|line| fits(line)).count() > lines.len()
    };
    let has_features = |dialect: Dialect, line: &[u8], weighted: bool| {
        let label = Parts::of(line, weighted).label.unwrap_or_default();
        !label.iter().any(|byte| b",;|".contains(byte))
            && dialect.measure(line, weighted).is_some_and(|(count, _)| count > 0)
    };
    // A first slot has one name in every row, and a label does not.
    let labels = HashSet::<_>::from_iter(lines.iter().map(|line| Parts::of(line, true).label));
    let may_be_weighted = (2..=lines.len() / 2).contains(&labels.len())
        && labels.iter().all(|label| label.is_some_and(|label| number::float(label).is_some()));
    let libsvm = [false, true].into_iter().filter(|&weighted| !weighted || may_be_weighted);
    let mut libsvm =
        libsvm.flat_map(|it| [Dialect::Libffm, Dialect::Libsvm].map(|dialect| (dialect, it)));
    let is_pair = |token: &[u8]| {
        token.contains(&b':')
            && !token.iter().any(|b| b",;\x01".contains(b))
            && !token.windows(2).any(|pair| pair == b"::")
    };
    let is_vw = |line: &[u8]| {
        // A table parted by bars has the same on both sides of each.
        let parts = vw::Parts::of(line).filter(|parts| number::float(parts.label).is_some());
        parts.is_some_and(|parts| {
            let count = parts.namespaces().count();
            let is_padded = line.windows(3).filter(|bar| bar == b" | ").count() > 1;
            count > 0 && !is_padded && 2 * count >= memchr::memchr_iter(b'|', line).count()
        })
    };
    if let Some((dialect, weighted)) =
        libsvm.find(|&(dialect, it)| most(&|line| has_features(dialect, line, it)))
    {
        // Only some rows may have a weight.
        let has_weight = |line: &&[u8]| Parts::of(line, false).label.is_none();
        return Some((
            Detected::Libsvm(dialect),
            weighted || may_be_weighted && lines.iter().any(has_weight),
        ));
    }
    let format = if most(&is_vw) {
        Some(Detected::Vw)
    } else if most(&|line| tokens(line).all(is_pair)) {
        // There are few slots and many values.
        let names = |reversed| {
            let tokens = lines.iter().flat_map(|line| tokens(line));
            let pairs = tokens.filter_map(|token| name_and_value(token, reversed));
            pairs.map(|(name, _)| name).collect::<HashSet<_>>()
        };
        let has_words =
            |names: &HashSet<&[u8]>| names.iter().any(|name| number::float(name).is_none());
        let rank = |names: HashSet<&[u8]>| (!has_words(&names), names.len());
        Some(Detected::Slot { reversed: rank(names(true)) < rank(names(false)) })
    } else {
        let is_multislot = |line: &[u8]| {
            !line.contains(&b'\t') && counted_slots(line).is_some_and(|slots| slots.len() > 1)
        };
        most(&is_multislot).then_some(Detected::MultiSlot)
    };
    format.map(|format| (format, false))
}

pub(super) fn detect_table(head: &Head, layout: &Layout) -> Detected {
    let has_header = !layout.header.is_empty();
    if head.kind == RowKind::Parquet {
        Detected::Parquet
    } else if head.kind == RowKind::Object {
        Detected::JsonLines
    } else if !has_header && head.lines.iter().all(|line| criteo::looks_like_a_row(&line.text)) {
        Detected::Criteo
    } else {
        Detected::Csv { has_header }
    }
}
