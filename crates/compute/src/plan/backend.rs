//! What a device must do to run a plan.

use std::sync::Arc;
use std::time::Duration;

use crate::plan::{Place, Value};
use crate::{Communicator, ComputeError, Feed, Plan, Precision};

/// Holds an executor's buffers on one device, and computes there.
pub(crate) trait Backend: Send {
    fn recv(
        &mut self,
        plan: &Plan,
        communicator: &mut dyn Communicator,
    ) -> Result<(), ComputeError>;
    /// A buffer for the host to write. `None` if there is no memory for it.
    fn fill(&mut self, buffer: usize, len: usize) -> Option<&mut [f32]>;
    /// Runs an instruction, or queues it.
    fn compute(&mut self, plan: &Plan, index: usize, feed: &dyn Feed) -> Result<(), ComputeError>;
    /// Waits for what is queued, and brings these values to the host.
    fn finish(&mut self, _: &Plan, _: &dyn Feed, _: &[&Value]) -> Result<(), ComputeError> {
        Ok(())
    }
    /// `None` for an input, and for what is only on the device.
    fn floats(&self, place: &Place) -> Option<&[f32]>;
    fn take_waited(&mut self) -> Duration {
        Duration::ZERO
    }
}

/// `None` if it is only on the device.
pub(crate) fn read<'a>(
    backend: &'a dyn Backend,
    feed: &'a dyn Feed,
    value: &Value,
) -> Option<&'a [f32]> {
    match &value.place {
        Place::Input(input) => Some(feed.floats(*input)),
        place => backend.floats(place),
    }
}

/// Which of the GPUs that a process can see.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Choice {
    Number(usize),
    /// They are handed out in turn, and this process comes after so many on its host.
    Rank(usize),
}

pub(crate) trait Gpu: Send + Sync {
    /// Its type, and the interface to it.
    fn describe(&self) -> String;
    /// Whether bf16 products run on tensor cores, or else why they cannot run at all.
    fn has_tensor_cores(&self) -> Result<bool, String>;
    fn place(&self, plan: &Plan, precision: Precision) -> Result<Arc<dyn Placed>, ComputeError>;
}

/// A plan compiled for a GPU.
pub(crate) trait Placed: Send + Sync {
    fn gpu(&self) -> &str;
    fn backend(self: Arc<Self>) -> Box<dyn Backend>;
    /// One that starts with these flat weights.
    fn backend_with(self: Arc<Self>, weights: &[f32]) -> Result<Box<dyn Backend>, ComputeError>;
}

#[cfg(feature = "gpu")]
impl Choice {
    pub(crate) fn among(self, count: usize) -> Result<usize, String> {
        match self {
            Self::Rank(rank) if count > 0 => Ok(rank % count),
            Self::Number(number) if number < count => Ok(number),
            Self::Rank(number) | Self::Number(number) => Err(format!(
                "there is no GPU {number}: this process sees {count}, numbered from 0; check FLAGS_selected_gpus and CUDA_VISIBLE_DEVICES"
            )),
        }
    }
}
