//! PaddleRec's text: `slot:value` tokens in any order, or the same reversed.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::cell::Decimal;
use crate::error::{excerpt, listing};
use crate::files::Texts;
use crate::label::LabelRule;
use crate::lines::{self, split_at_colon, tokens};
use crate::window::Sampler;
use crate::{Column, DataError, Labels, Slot, SlotKind, Task, number, slots};

const SURVEYED_BYTES: usize = 1 << 20;
/// One more than a message lists.
const UNKNOWN_SLOTS_KEPT: usize = 21;

pub(crate) struct SlotTokenParser {
    /// Each slot, and its column unless it is ignored.
    slots: Vec<(Slot, Option<usize>)>,
    by_name: HashMap<Vec<u8>, usize>,
    reversed: bool,
    /// Absent if labels are unused.
    label_rule: Option<LabelRule>,
    /// The slot of each column whose text is wanted.
    named: Vec<usize>,
}

impl SlotTokenParser {
    pub fn new(
        slots: &[Slot],
        reversed: bool,
        task: &Task,
        labels: Labels,
        named: &[String],
    ) -> Result<SlotTokenParser, DataError> {
        let mut columns = 0..;
        let placed = slots.iter().map(|slot| match slot.kind {
            SlotKind::Ignore { .. } => (slot.clone(), None),
            _ => (slot.clone(), columns.next()),
        });
        Ok(SlotTokenParser {
            slots: placed.collect(),
            by_name: slots.iter().map(|slot| slot.name.clone().into_bytes()).zip(0..).collect(),
            reversed,
            label_rule: (labels == Labels::Required).then(|| LabelRule::new(task, &[])),
            named: slots::find_all(slots, named)?,
        })
    }

    /// `columns` hold `rows` rows so far.
    pub fn parse(&self, line: &[u8], rows: usize, columns: &mut [Column]) -> Result<(), String> {
        let mut last = 0;
        for token in tokens(line) {
            let (name, value) = name_and_value(token, self.reversed).ok_or_else(|| {
                let shape = if self.reversed { "value:slot" } else { "slot:value" };
                format!("expected a token such as `{shape}`, found {}", excerpt(token))
            })?;
            let Some(index) = self.find(name, last) else { continue };
            last = index;
            if let (slot, Some(column)) = &self.slots[index] {
                self.push(slot.kind, value, &mut columns[*column]).map_err(|expected| {
                    format!("slot `{}`: expected {expected}, found {}", slot.name, excerpt(value))
                })?;
            }
        }
        for (slot, column) in &self.slots {
            let width = if let SlotKind::Dense { width } = slot.kind { width } else { 1 };
            match column.map(|column| &mut columns[column]) {
                Some(Column::Ids { offsets, keys, .. }) => offsets.push(keys.len() as u32),
                Some(Column::Floats(values)) => {
                    if slot.kind == SlotKind::Label && self.label_rule.is_none() {
                        values.push(0.0);
                    }
                    let found = values.len() - rows * width;
                    if found != width {
                        return Err(format!(
                            "slot `{}`: expected a count of {width}, found {found} in {}",
                            slot.name,
                            excerpt(line)
                        ));
                    }
                }
                None => {}
            }
        }
        Ok(())
    }

    /// The first value of one of the `named` slots.
    pub fn text<'a>(&self, line: &'a [u8], named: usize) -> &'a [u8] {
        let wanted = self.slots[self.named[named]].0.name.as_bytes();
        let mut pairs = tokens(line).filter_map(|token| name_and_value(token, self.reversed));
        pairs.find(|&(name, _)| name == wanted).map_or(&[], |(_, value)| value)
    }

    /// Tokens that name no declared slot are passed over, as in PaddleRec, but not in silence.
    pub fn warn_of_mismatches(&self, rows: Sampler, has_rows: bool) -> Result<(), DataError> {
        let (mut is_seen, mut unknown) = (vec![false; self.slots.len()], BTreeSet::new());
        rows(&mut |row| {
            let mut last = 0;
            for (name, _) in tokens(row.text).filter_map(|text| name_and_value(text, self.reversed))
            {
                match self.find(name, last) {
                    Some(index) => (is_seen[index], last) = (true, index),
                    None if unknown.len() == UNKNOWN_SLOTS_KEPT => {}
                    None => unknown.extend([name.to_vec()]),
                }
            }
            true
        })?;
        if !unknown.is_empty() {
            tracing::warn!(
                "the data has slots that `data.slots` does not, so they are not used: {}; declare \
                 them, with kind `ignore` if that is intended",
                listing(&unknown)
            );
        }
        let unseen = self.slots.iter().zip(&is_seen).filter(|(_, is_seen)| !**is_seen);
        let unseen: Vec<_> = unseen.map(|((slot, _), _)| &slot.name).collect();
        if !unseen.is_empty() && has_rows {
            tracing::warn!("no sampled row has these of `data.slots`: {}", listing(unseen));
        }
        Ok(())
    }

    /// Slots mostly come in their declared order, which spares a hash.
    #[inline]
    fn find(&self, name: &[u8], last: usize) -> Option<usize> {
        let is_named = |&index: &usize| {
            self.slots.get(index).is_some_and(|(slot, _)| slot.name.as_bytes() == name)
        };
        [last + 1, last].into_iter().find(is_named).or_else(|| self.by_name.get(name).copied())
    }

    /// The error says what was expected.
    #[inline]
    fn push(&self, kind: SlotKind, value: &[u8], column: &mut Column) -> Result<(), &str> {
        match (kind, &self.label_rule) {
            (SlotKind::Sparse, _) => {
                column.ids_mut().1.push(number::signed_id(value).ok_or(number::AN_ID)?)
            }
            (SlotKind::Dense { .. }, _) => {
                column.floats_mut().push(number::float(value).ok_or("a finite number")?);
            }
            (SlotKind::Label, Some(rule)) => {
                column.floats_mut().push(rule.read(value, Decimal::Point)?);
            }
            _ => {}
        }
        Ok(())
    }
}

/// A value may hold colons, as a time does.
#[inline]
pub(crate) fn name_and_value(token: &[u8], reversed: bool) -> Option<(&[u8], &[u8])> {
    if !reversed {
        return split_at_colon(token);
    }
    let colon = token.iter().rposition(|&byte| byte == b':')?;
    Some((&token[colon + 1..], &token[..colon]))
}

/// Whether the slots' names are found more often after the colon than before it.
pub(crate) fn is_reversed(slots: &[Slot], texts: Texts) -> Result<bool, DataError> {
    let names: HashSet<&[u8]> = slots.iter().map(|slot| slot.name.as_bytes()).collect();
    let mut found = [0u64; 2];
    lines::visit_first(texts, SURVEYED_BYTES, |line| {
        for (found, reversed) in found.iter_mut().zip([false, true]) {
            // Distinct names, because small ids that recur can look like numbered slots.
            let pairs = tokens(line).filter_map(|token| name_and_value(token, reversed));
            let named: HashSet<_> = pairs.filter_map(|(name, _)| names.get(name)).collect();
            *found += named.len() as u64;
        }
        true
    })?;
    if found[0] == found[1] && found[0] > 0 {
        let problem =
            "is needed, as the tokens could be `slot:value` (false) or `value:slot` (true)";
        return Err(DataError::setting("reversed", problem));
    }
    Ok(found[1] > found[0])
}

pub(crate) fn check(slots: &[Slot]) -> Result<(), DataError> {
    let mut names = HashSet::new();
    for Slot { name, kind } in slots {
        let problem = if name.is_empty() || name.contains([':', ' ', '\t']) {
            format!("has the name `{name}`, which no token could hold; use no colon or space")
        } else if !names.insert(name) {
            format!("has two slots named `{name}`; rename one")
        } else if matches!(kind, SlotKind::Ignore { width: Some(_) }) {
            format!("gives the ignored slot `{name}` a width, which this format does not need")
        } else {
            continue;
        };
        return Err(DataError::setting("slots", problem));
    }
    slots::check(slots)
}
