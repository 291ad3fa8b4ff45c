use crate::{Mode, Programs, Slice, place_dense};

/// The cluster that a program is rewritten for.
#[derive(Debug, Clone, Copy)]
pub struct Layout {
    pub mode: Mode,
    pub servers: usize,
    pub trainers: usize,
    /// Threads that each server applies updates on; 0 is all of its cores.
    pub server_threads: usize,
}

/// What a role's pass may read beside the programs that it edits.
pub(super) struct Context<'a> {
    pub origin: &'a Programs,
    pub layout: Layout,
    pub slices: Vec<Slice>,
    /// Of the server, or of the heter stage.
    pub index: usize,
    pub stages: usize,
}

impl<'a> Context<'a> {
    pub fn new(origin: &'a Programs, layout: Layout, index: usize) -> Self {
        Self { origin, layout, slices: place_dense(&origin.main, layout.servers), index, stages: 0 }
    }
}
