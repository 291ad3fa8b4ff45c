//! What the executor asks of CUDA and of Vulkan.
//!
//! CubeCL only translates kernels. Its own runtime needs the CUDA toolkit's headers, copies every
//! upload into a new buffer, and panics when memory runs out.

use std::ops::DerefMut;
use std::time::Duration;

use cubecl::prelude::KernelDefinition;

use super::steps::Product;
use super::trace::Arguments;

/// The longest wait for one batch.
pub(super) const PATIENCE: Duration = Duration::from_secs(300);

#[derive(Debug)]
pub(super) enum Fault {
    OutOfMemory,
    /// One buffer would pass what the device can address.
    TooLarge,
    TimedOut,
    Other(String),
}

/// A kernel's text, and what else it takes to launch it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Source {
    pub text: String,
    pub buffers: usize,
    pub shared_bytes: usize,
}

/// One GPU.
pub(super) trait Driver: Send + Sync + Sized + 'static {
    const API: &str;
    type Kernel: Send + Sync;
    type Buffer: Send;
    /// Host memory that the device copies to and from quickly.
    type Staging: DerefMut<Target = [f32]> + Send;
    type Queue: Queue<Self>;

    fn name(&self) -> &str;
    /// Whether bf16 products run on tensor cores, or else why they cannot run at all.
    fn has_tensor_cores(&self) -> Result<bool, String>;
    fn translate(kernel: KernelDefinition) -> Result<Source, Fault>;
    fn compile(&self, source: &Source) -> Result<Self::Kernel, Fault>;
    fn queue(&self) -> Result<Self::Queue, Fault>;
}

/// Work that runs in order, beside that of other queues. Only `finish` waits.
pub(super) trait Queue<D: Driver>: Send {
    fn buffer(&mut self, len: usize) -> Result<D::Buffer, Fault>;
    fn staging(&mut self, len: usize) -> Result<D::Staging, Fault>;
    /// `from` is part of a staging buffer, which must stay as it is until `finish`.
    fn upload(&mut self, from: &[f32], to: &D::Buffer) -> Result<(), Fault>;
    fn launch(
        &mut self,
        kernel: &D::Kernel,
        buffers: &[&D::Buffer],
        arguments: &Arguments,
        workgroups: [u32; 2],
    ) -> Result<(), Fault>;
    fn multiply(&mut self, product: Product<usize, &D::Buffer>) -> Result<(), Fault>;
    /// Waits for all that is queued, and fills each staging slice from the start of its buffer.
    fn finish(&mut self, downloads: &mut [(&D::Buffer, &mut [f32])]) -> Result<(), Fault>;
}

impl Fault {
    pub fn other(error: impl ToString) -> Self {
        Self::Other(error.to_string())
    }
}
