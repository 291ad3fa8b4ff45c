//! What a plan is computed on.

use std::sync::{Arc, Once};

use crate::plan::backend::{Choice, Gpu};
use crate::{ComputeError, Instructions, Plan, Precision};

/// The CPU, by default, or one GPU.
#[derive(Clone, Default)]
pub struct Device {
    gpu: Option<Arc<dyn Gpu>>,
    precision: Precision,
}

impl Device {
    pub fn cpu(precision: Precision) -> Result<Self, String> {
        if !Instructions::chosen()?.has_bf16() && precision == Precision::Bf16 {
            static WARNED: Once = Once::new();
            WARNED.call_once(|| {
                tracing::warn!(
                    "without AVX-512's bf16 instructions, bf16 is emulated and is slower than f32"
                )
            });
        }
        Ok(Self { gpu: None, precision })
    }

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

    /// The same words for all devices that give the same bits.
    pub fn arithmetic(&self) -> String {
        let precision = if self.precision == Precision::Bf16 { "bf16" } else { "f32" };
        match &self.gpu {
            Some(gpu) => format!("{precision} on {}", gpu.describe()),
            None if Instructions::chosen().is_ok_and(Instructions::has_fused_multiply_add) => {
                format!("{precision} on a CPU")
            }
            None => format!("{precision} on a CPU without AVX2 and fused multiply-add"),
        }
    }
}

impl Plan {
    /// Has it run on `device`, and give the variables in `fetch` too.
    pub fn move_to(&mut self, device: &Device, fetch: &[String]) -> Result<(), ComputeError> {
        let names = self.program.output_vars().into_iter().chain(fetch.iter().cloned());
        self.fetched = names.filter_map(|name| self.values.get(&name).cloned()).collect();
        self.precision = device.precision;
        if let Some(sizing) = &mut self.sizing {
            sizing.gpu.clone_from(&device.gpu);
            return Ok(());
        }
        self.placed =
            device.gpu.as_ref().map(|gpu| gpu.place(self, device.precision)).transpose()?;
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
