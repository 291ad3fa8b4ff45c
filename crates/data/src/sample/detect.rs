//! Tells a file's format from its first lines.

use std::collections::HashSet;

use super::counted_slots;
use crate::csv::{Head, Layout};
use crate::libsvm::{Parts, is_comment};
use crate::lines::tokens;
use crate::slot_tokens::name_and_value;
use crate::{Dialect, criteo, number};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Detected {
    Csv { delimiter: char, has_header: bool },
    Parquet,
    Criteo,
    MultiSlot,
    Slot { reversed: bool },
    Libsvm,
    Libffm,
}

/// The format of space-separated tokens that most of the first lines fit, if any.
pub(super) fn detect_tokens(head: &Head) -> Option<Detected> {
    let lines = head.lines.iter().map(|line| &line.text[..]).filter(|line| !is_comment(line));
    let lines: Vec<&[u8]> = lines.filter(|_| !head.is_parquet).collect();
    let most = |fits: &dyn Fn(&[u8]) -> bool| {
        2 * lines.iter().filter(|line| fits(line)).count() > lines.len()
    };
    let has_features = |dialect: Dialect, line: &[u8]| {
        let label = Parts::of(line).label.unwrap_or_default();
        !label.iter().any(|byte| b",;|".contains(byte))
            && dialect.measure(line).is_some_and(|(count, _)| count > 0)
    };
    let is_pair = |token: &[u8]| token.contains(&b':') && !token.iter().any(|b| b",;".contains(b));
    if most(&|line| has_features(Dialect::Libffm, line)) {
        Some(Detected::Libffm)
    } else if most(&|line| has_features(Dialect::Libsvm, line)) {
        Some(Detected::Libsvm)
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
    }
}

pub(super) fn detect_table(head: &Head, layout: &Layout) -> Detected {
    let has_header = !layout.header.is_empty();
    if head.is_parquet {
        Detected::Parquet
    } else if !has_header && head.lines.iter().all(|line| criteo::looks_like_a_row(&line.text)) {
        Detected::Criteo
    } else {
        Detected::Csv { delimiter: layout.delimiter.into(), has_header }
    }
}
