//! The declared inputs of Paddle's two text formats.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use crate::names::ColumnIndex;
use crate::text::MAX_LINE_BYTES;
use crate::{DataError, Input, InputKind, Task};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Slot {
    pub name: String,
    pub kind: SlotKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SlotKind {
    Label,
    Dense {
        width: usize,
    },
    Sparse,
    /// Gives no input. With a width, the count must equal it.
    Ignore {
        width: Option<usize>,
    },
}

pub(crate) fn inputs(slots: &[Slot], task: &Task) -> Vec<Input> {
    let input = |slot: &Slot| {
        let kind = match slot.kind {
            SlotKind::Label => task.input_kind(),
            SlotKind::Dense { width } => InputKind::Dense { width },
            SlotKind::Sparse => InputKind::Sparse,
            SlotKind::Ignore { .. } => return None,
        };
        Some(Input::new(&slot.name, kind))
    };
    slots.iter().filter_map(input).collect()
}

pub(crate) fn check(slots: &[Slot]) -> Result<(), DataError> {
    const MAX_WIDTH: usize = MAX_LINE_BYTES / 2;
    let refuse = |problem: String| Err(DataError::setting("slots", problem));
    let mut names = HashSet::new();
    for Input { name, kind } in inputs(slots, &Task::Binary) {
        if let InputKind::Dense { width } = kind
            && !(1..=MAX_WIDTH).contains(&width)
        {
            return refuse(format!("gives `{name}` a width of {width}; use 1 to {MAX_WIDTH}"));
        }
        if let Some(name) = names.replace(name) {
            return refuse(format!("has two slots named `{name}`; rename one"));
        }
    }
    if names.is_empty() {
        return refuse("has no slot to read; list the inputs in line order".to_owned());
    }
    Ok(())
}

/// The position of the slot with each of the `names`.
pub(crate) fn find_all(slots: &[Slot], names: &[String]) -> Result<Vec<usize>, DataError> {
    let declared: Vec<String> = slots.iter().map(|slot| slot.name.clone()).collect();
    ColumnIndex::in_list(&declared, "`data.slots`").find_all(names)
}
