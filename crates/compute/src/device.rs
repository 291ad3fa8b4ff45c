//! What a plan is computed on.

use std::sync::{Arc, Once};

use crate::plan::backend::{Choice, Gpu, Precision};
use crate::{ComputeError, Plan};

/// The CPU, by default, or one GPU.
#[derive(Clone, Default)]
pub struct Device {
    gpu: Option<Arc<dyn Gpu>>,
    precision: Precision,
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

impl Plan {
    /// Moves it from the CPU to `device`, from where the variables in `fetch` come back too.
    pub fn move_to(&mut self, device: &Device, fetch: &[String]) -> Result<(), ComputeError> {
        let Some(gpu) = &device.gpu else { return Ok(()) };
        let names = self.program.output_vars().into_iter().chain(fetch.iter().cloned());
        self.fetched = names.filter_map(|name| self.values.get(&name).cloned()).collect();
        self.placed = Some(gpu.place(self, device.precision)?);
        Ok(())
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
