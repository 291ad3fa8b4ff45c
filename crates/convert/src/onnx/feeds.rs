//! What the caller of an exported network must put in each of its inputs. Part of the exported
//! description, so names here never change.

use oarlock_graph::{DType, Op, OpKind, Places, Program, Slot, VarKind};
use serde::Serialize;

#[derive(Serialize)]
pub(super) struct Feed<'a> {
    pub name: String,
    #[serde(flatten)]
    pub source: Source<'a>,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(super) enum Source<'a> {
    Numbers { column: &'a str },
    Pooled { table: &'a str, slots: Vec<Pooled<'a>> },
    Sequence(Sequence<'a>),
    Mask(Sequence<'a>),
}

#[derive(Serialize)]
pub(super) struct Pooled<'a> {
    column: &'a str,
    #[serde(flatten)]
    slot: Slot,
}

#[derive(Serialize)]
pub(super) struct Sequence<'a> {
    table: &'a str,
    column: &'a str,
    #[serde(flatten)]
    places: Places,
}

impl<'a> Source<'a> {
    /// `None` unless the op is where the dense network begins.
    pub fn of(program: &'a Program, op: &'a Op) -> Option<Self> {
        let table = || match &program.vars.get(op.inputs.first()?)?.kind {
            VarKind::Rows { table } => Some(table.as_str()),
            _ => None,
        };
        let sequence =
            |places| Some(Sequence { table: table()?, column: op.inputs.get(1)?, places });
        match &op.kind {
            OpKind::Data if program.vars.get(&op.outputs[0])?.dtype != DType::Ids => {
                Some(Self::Numbers { column: &op.outputs[0] })
            }
            OpKind::Embedding { slots } => {
                let slots = op.inputs[1..].iter().zip(slots);
                let slots = slots.map(|(column, &slot)| Pooled { column, slot }).collect();
                Some(Self::Pooled { table: table()?, slots })
            }
            &OpKind::Sequence { places } => sequence(places).map(Self::Sequence),
            &OpKind::SequenceMask { places } => sequence(places).map(Self::Mask),
            _ => None,
        }
    }
}
