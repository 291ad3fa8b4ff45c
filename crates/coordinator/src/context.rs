//! The parts of the coordinator that outlast a pass.

use oarlock_wire::Failure;
use oarlock_wire::proto::{JobState, PassId};

use crate::calls::Calls;
use crate::config::CoordinatorConfig;
use crate::effects::Effects;
use crate::generation::Generation;
use crate::history::History;
use crate::members::Members;
use crate::mover::Mover;
use crate::saver::Saver;
use crate::state::CheckpointState;
use crate::watch::Watch;

pub(crate) struct Context {
    pub config: CoordinatorConfig,
    pub members: Members,
    pub calls: Calls,
    pub history: History,
    pub generation: Generation,
    pub mover: Mover,
    pub saver: Saver,
    pub watch: Watch,
}

impl Context {
    /// Tells the holders where the job stands, outside any pass that is under way.
    pub fn send_state(&mut self, out: &mut Effects) -> Result<(), Failure> {
        self.send_progress(&self.history.present(&self.watch), None, out)
    }

    /// Likewise at the start of a training pass, from which they count its batches.
    pub fn send_progress(
        &mut self,
        progress: &CheckpointState,
        pass: Option<PassId>,
        out: &mut Effects,
    ) -> Result<(), Failure> {
        let progress = serde_json::to_string(progress).map_err(Failure::other)?;
        let (is_dirty, day) = (self.saver.is_dirty, self.saver.day.clone());
        let change = |state: &mut JobState| {
            (state.progress, state.pass, state.is_dirty, state.day) =
                (progress, pass, is_dirty, day);
        };
        self.generation.send_state(&mut self.members, change, out);
        Ok(())
    }
}
