//! Which server holds each dense weight, and how much a geo trainer holds.

use crate::{OpKind, Program, Programs, Slice, VarKind};

/// A parameter is cut only into pieces at least this long; shorter ones would even out little.
const MIN_SLICE: usize = 8192;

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

/// Paddle's estimate of the bytes that a geo trainer needs: five times the dense parameters and
/// their state, and every other dense tensor at a batch of 1,024.
pub fn geo_memory_estimate(origin: &Programs) -> u64 {
    let main = &origin.main;
    let computed =
        main.ops().iter().filter(|op| op.kind != OpKind::Data).flat_map(|op| &op.outputs);
    let tensors =
        computed.filter_map(|name| main.vars.get(name)).filter(|def| def.kind == VarKind::Tensor);
    let kept =
        main.vars.values().filter(|def| matches!(def.kind, VarKind::Parameter | VarKind::State));
    let floats =
        kept.map(|def| 5 * def.shape.width()).chain(tensors.map(|def| def.shape.len(1024)));
    floats.fold(0, |bytes, floats| (4 * floats as u64).saturating_add(bytes))
}
