use serde::{Deserialize, Serialize};

use crate::{Program, VarKind};

/// A parameter is cut only into pieces at least this long; shorter ones would even out little.
const MIN_SLICE: usize = 8192;

/// The run of a flattened parameter that one server holds.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slice {
    pub parameter: String,
    pub offset: usize,
    pub len: usize,
    pub server: usize,
}

impl Slice {
    pub fn name(&self) -> String {
        format!("{}@{}", self.parameter, self.offset)
    }
}

/// Cuts the dense parameters so that servers hold similar bytes.
///
/// Slices come in order of parameter name and offset, which is also their order in messages.
pub fn place_dense(program: &Program, servers: usize) -> Vec<Slice> {
    let servers = servers.max(1);
    let mut slices = Vec::new();
    for (name, def) in program.vars_of(VarKind::Parameter) {
        let total = def.shape.width();
        let piece = slice_len(total, servers);
        slices.extend((0..total).step_by(piece).map(|offset| Slice {
            parameter: name.clone(),
            offset,
            len: piece.min(total - offset),
            server: 0,
        }));
    }
    let mut largest_first: Vec<&mut Slice> = slices.iter_mut().collect();
    largest_first.sort_by_key(|slice| std::cmp::Reverse(slice.len));
    let mut loads = vec![0; servers];
    for slice in largest_first {
        slice.server = (0..servers).min_by_key(|&server| loads[server]).unwrap_or(0);
        loads[slice.server] += slice.len;
    }
    slices
}

/// Of every piece of a parameter but the last.
pub fn slice_len(total: usize, servers: usize) -> usize {
    total.div_ceil((total / MIN_SLICE).clamp(1, servers))
}
