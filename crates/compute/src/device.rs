//! What a plan is computed on.

use std::sync::{Arc, Once};

use crate::executor::Backend;
use crate::{ComputeError, Plan};

/// The CPU, by default, or one GPU.
#[derive(Clone, Default)]
pub struct Device {
    pub(crate) gpu: Option<Arc<dyn Gpu>>,
    pub(crate) precision: Precision,
}

/// How exactly training multiplies by a layer's weights.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// In 32-bit floats throughout.
    #[default]
    F32,
    /// Both sides are rounded to bfloat16. Sums and the weights themselves stay 32-bit.
    Bf16,
}

/// Which of the GPUs that a process can see.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Choice {
    Number(usize),
    /// They are handed out in turn, and this process comes after so many on its host.
    Rank(usize),
}

pub(crate) trait Gpu: Send + Sync {
    /// Whether bf16 products run on tensor cores, or else why they cannot run at all.
    fn has_tensor_cores(&self) -> Result<bool, String>;
    fn place(&self, plan: &Plan, precision: Precision) -> Result<Arc<dyn Placed>, ComputeError>;
}

/// A plan compiled for a GPU.
pub(crate) trait Placed: Send + Sync {
    fn gpu(&self) -> &str;
    fn backend(self: Arc<Self>) -> Box<dyn Backend>;
}

impl Device {
    /// The error names the cause and the way out.
    pub fn gpu(choice: Choice, precision: Precision) -> Result<Self, String> {
        let gpu = open(choice)?;
        if precision == Precision::Bf16 && !gpu.has_tensor_cores()? {
            static WARNED: Once = Once::new();
            let warn =
                || tracing::warn!("through Vulkan, bf16 is emulated and is no faster than f32");
            WARNED.call_once(warn);
        }
        Ok(Self { gpu: Some(gpu), precision })
    }
}

/// Whether CUDA has a GPU, and all that it needs to use it.
pub fn has_cuda() -> bool {
    cfg_select! {
        feature = "gpu" => crate::gpu::has_cuda(),
        _ => false,
    }
}

#[cfg(feature = "gpu")]
use crate::gpu::open;

#[cfg(not(feature = "gpu"))]
fn open(_: Choice) -> Result<Arc<dyn Gpu>, String> {
    Err("this Oarlock was built without GPU support; build it with `--features gpu`, or install the Python package".into())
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
