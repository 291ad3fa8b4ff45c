//! NVIDIA's GPUs, through the driver and NVRTC, and cuBLAS for bf16. All load at run time.

// These are C libraries, and cudarc has no safe form of a launch or of an asynchronous copy.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString};
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use cubecl::Compiler;
use cubecl::prelude::{AddressType, ExecutionMode, KernelDefinition};
use cubecl_cpp::cuda::CudaDialect;
use cubecl_cpp::cuda::mma::CudaWmmaCompiler;
use cubecl_cpp::shared::{CompilationOptions, CppCompiler};
use cudarc::cublas::{self, CudaBlas};
use cudarc::driver::{
    self, CudaContext, CudaFunction, CudaSlice, CudaStream, DevicePtr, DeviceRepr, DriverError,
    LaunchConfig, PushKernelArg,
};
use cudarc::nvrtc::{self, Ptx};

use super::Choice;
use super::driver::{Driver, Fault, PATIENCE, Queue, Source};
use super::steps::Product;
use super::trace::{Arguments, ENTRY_POINT, THREADS};

/// CUDA's own waits have no deadline, and spin on a core that could read data.
const POLL: Duration = Duration::from_micros(20);

const MATCH_NVRTC: &str = "use the NVRTC of the CUDA version that `nvidia-smi` shows";

pub(super) struct Cuda {
    context: Arc<CudaContext>,
    name: String,
    capability: (i32, i32),
}

pub(super) struct Stream {
    stream: Arc<CudaStream>,
    /// One for each stream, or its results could vary.
    blas: Option<CudaBlas>,
}

/// Page-locked. cudarc's own is write-combined, which is slow to read.
pub(super) struct Pinned {
    floats: &'static mut [f32],
    stream: Arc<CudaStream>,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct ByValue(Arguments);

// SAFETY: it is plain words.
unsafe impl DeviceRepr for ByValue {}

pub(super) fn has_driver() -> bool {
    // SAFETY: loads NVIDIA's library by its name, as any CUDA program does.
    unsafe { driver::sys::is_culib_present() }
}

pub(super) fn has_compiler() -> bool {
    // SAFETY: as above.
    unsafe { nvrtc::sys::is_culib_present() }
}

/// The number of the chosen GPU, among those that `CUDA_VISIBLE_DEVICES` leaves.
pub(super) fn find(choice: Choice) -> Result<usize, String> {
    let count = CudaContext::device_count().map_err(|error| {
        format!(
            "NVIDIA's driver offers no GPU ({}); check `nvidia-smi` and CUDA_VISIBLE_DEVICES, or for another maker's GPU set OARLOCK_GPU=vulkan",
            describe(error)
        )
    })?;
    choice.among(count as usize)
}

impl Cuda {
    pub fn open(number: usize) -> Result<Self, Fault> {
        let context = CudaContext::new(number)?;
        // SAFETY: each buffer is only ever used on the stream that made it.
        unsafe { context.disable_event_tracking() };
        Ok(Self { name: context.name()?, capability: context.compute_capability()?, context })
    }
}

/// Machine code rather than PTX, which a driver older than NVRTC would refuse.
fn machine_code(text: &str, (major, minor): (i32, i32)) -> Result<Vec<u8>, Fault> {
    let text = CString::new(text).map_err(Fault::other)?;
    let program = nvrtc::result::create_program(&text, None).map_err(Fault::other)?;
    let options = [format!("--gpu-architecture=sm_{major}{minor}")];
    // SAFETY: `program` and `text` live to the end, and `code` is as long as NVRTC asks.
    unsafe {
        let (mut len, mut code) = (0, Vec::new());
        let compiled = nvrtc::result::compile_program(program, &options)
            .and_then(|()| nvrtc::sys::nvrtcGetCUBINSize(program, &mut len).result())
            .and_then(|()| {
                code.resize(len, 0_u8);
                nvrtc::sys::nvrtcGetCUBIN(program, code.as_mut_ptr().cast()).result()
            });
        let log = nvrtc::result::get_program_log(program).unwrap_or_default();
        let _ = nvrtc::result::destroy_program(program);
        compiled.map(|()| code).map_err(|error| {
            let log = CStr::from_bytes_until_nul(bytemuck::cast_slice(&log)).unwrap_or_default();
            let log = log.to_string_lossy();
            Fault::Other(format!(
                "NVRTC cannot compile for it ({error}: {}); {MATCH_NVRTC}",
                log.trim()
            ))
        })
    }
}

impl Driver for Cuda {
    const API: &str = "CUDA";
    type Kernel = (CudaFunction, u32);
    type Buffer = CudaSlice<f32>;
    type Staging = Pinned;
    type Queue = Stream;

    fn name(&self) -> &str {
        &self.name
    }

    fn has_tensor_cores(&self) -> Result<bool, String> {
        if self.capability < (8, 0) {
            return Err(format!("{} has no tensor cores for bf16", self.name));
        }
        // SAFETY: as in `has_driver`.
        match unsafe { cublas::sys::is_culib_present() } {
            true => Ok(true),
            false => Err(format!("bf16 needs cuBLAS; {}", super::INSTALL_CUDA)),
        }
    }

    fn translate(kernel: KernelDefinition) -> Result<Source, Fault> {
        let (buffers, mut options) = (kernel.buffers.len(), CompilationOptions::default());
        options.supports_features.grid_constants = true;
        let kernel = CppCompiler::<CudaDialect<CudaWmmaCompiler>>::default()
            .compile(kernel, &options, ExecutionMode::Unchecked, AddressType::U32.unsigned_type())
            .map_err(Fault::other)?;
        // NVRTC knows all that the kernels use, and the header comes only with the toolkit.
        let text = kernel.to_string().replace("#include <cuda_runtime.h>", "");
        Ok(Source { text, buffers, shared_bytes: kernel.shared_memory_size() })
    }

    fn compile(&self, source: &Source) -> Result<Self::Kernel, Fault> {
        let code = Ptx::from_binary(machine_code(&source.text, self.capability)?);
        let module = self.context.load_module(code).map_err(|error| match error.into() {
            Fault::Other(cause) => Fault::Other(format!("{cause}; {MATCH_NVRTC}")),
            fault => fault,
        })?;
        Ok((module.load_function(ENTRY_POINT)?, source.shared_bytes as u32))
    }

    fn queue(&self) -> Result<Stream, Fault> {
        Ok(Stream { stream: self.context.new_stream()?, blas: None })
    }
}

impl Stream {
    fn address(&self, buffer: &CudaSlice<f32>) -> driver::sys::CUdeviceptr {
        buffer.device_ptr(&self.stream).0
    }
}

impl Queue<Cuda> for Stream {
    fn buffer(&mut self, len: usize) -> Result<CudaSlice<f32>, Fault> {
        Ok(self.stream.alloc_zeros(len)?)
    }

    fn staging(&mut self, len: usize) -> Result<Pinned, Fault> {
        self.stream.context().bind_to_thread()?;
        // SAFETY: the memory is aligned to a page, zeroed before it is lent, and freed only by `drop`.
        let floats = unsafe {
            let start = driver::result::malloc_host(4 * len, 0)?.cast::<f32>();
            start.write_bytes(0, len);
            std::slice::from_raw_parts_mut(start, len)
        };
        Ok(Pinned { floats, stream: self.stream.clone() })
    }

    fn upload(&mut self, from: &[f32], to: &CudaSlice<f32>) -> Result<(), Fault> {
        assert!(from.len() <= to.len());
        self.stream.context().bind_to_thread()?;
        // SAFETY: it fits, and a `Pinned` waits for the stream before it is freed.
        Ok(unsafe {
            driver::result::memcpy_htod_async(self.address(to), from, self.stream.cu_stream())
        }?)
    }

    fn launch(
        &mut self,
        (function, shared_mem_bytes): &(CudaFunction, u32),
        buffers: &[&CudaSlice<f32>],
        arguments: &Arguments,
        [x, y]: [u32; 2],
    ) -> Result<(), Fault> {
        let (mut launch, arguments) = (self.stream.launch_builder(function), ByValue(*arguments));
        for &buffer in buffers {
            launch.arg(buffer);
        }
        let (grid_dim, block_dim) = ((x, y, 1), (THREADS as u32, 1, 1));
        let config = LaunchConfig { grid_dim, block_dim, shared_mem_bytes: *shared_mem_bytes };
        // SAFETY: the buffers and arguments are those that the kernel was traced with, and it stays
        // within their planned lengths.
        unsafe { launch.arg(&arguments).launch(config) }?;
        Ok(())
    }

    fn multiply(&mut self, product: Product<usize, &CudaSlice<f32>>) -> Result<(), Fault> {
        use cublas::sys::{cublasComputeType_t, cublasGemmAlgo_t, cublasOperation_t, cudaDataType};
        let Product { m, k, n, sides, output } = product;
        self.stream.context().bind_to_thread()?;
        let handle = match &self.blas {
            Some(blas) => *blas.handle(),
            None => *self.blas.insert(CudaBlas::new(self.stream.clone())?).handle(),
        };
        let [a, b] = sides.map(|(buffer, is_transposed, stride)| {
            let operation = match is_transposed {
                true => cublasOperation_t::CUBLAS_OP_T,
                false => cublasOperation_t::CUBLAS_OP_N,
            };
            (self.address(buffer) as *const _, operation, stride as i32)
        });
        let (one, zero, bf16) = (1.0_f32, 0.0_f32, cudaDataType::CUDA_R_16BF);
        // cuBLAS reads by columns, so it is asked for the transpose: b' a'.
        // SAFETY: the buffers were planned for these sizes and strides.
        #[rustfmt::skip]
        unsafe {
            cublas::result::gemm_ex(
                handle, b.1, a.1, n as i32, m as i32, k as i32,
                (&raw const one).cast(), b.0, bf16, b.2, a.0, bf16, a.2,
                (&raw const zero).cast(), self.address(output) as *mut _, cudaDataType::CUDA_R_32F, n as i32,
                cublasComputeType_t::CUBLAS_COMPUTE_32F, cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
            )
        }?;
        Ok(())
    }

    fn finish(&mut self, downloads: &mut [(&CudaSlice<f32>, &mut [f32])]) -> Result<(), Fault> {
        let stream = self.stream.cu_stream();
        self.stream.context().bind_to_thread()?;
        for (from, to) in downloads {
            assert!(to.len() <= from.len());
            // SAFETY: it fits, and `to` is not read unless the wait below succeeds.
            unsafe { driver::result::memcpy_dtoh_async(to, self.address(from), stream) }?;
        }
        wait(&self.stream)
    }
}

/// Once one wait has timed out, none is tried, so that the process can end.
fn wait(stream: &CudaStream) -> Result<(), Fault> {
    static IS_STUCK: AtomicBool = AtomicBool::new(false);
    let start = Instant::now();
    stream.context().bind_to_thread()?;
    while !IS_STUCK.load(Relaxed) && start.elapsed() < PATIENCE {
        // SAFETY: the stream is alive.
        match unsafe { driver::sys::cuStreamQuery(stream.cu_stream()) } {
            driver::sys::CUresult::CUDA_ERROR_NOT_READY => std::thread::sleep(POLL),
            done => return Ok(done.result()?),
        }
    }
    IS_STUCK.store(true, Relaxed);
    Err(Fault::TimedOut)
}

/// It goes before the buffers, on any thread, and the wait binds the context that they need.
impl Drop for Stream {
    fn drop(&mut self) {
        if wait(&self.stream).is_err() {
            // Its drop would hang, or panic.
            std::mem::forget(self.blas.take());
        }
    }
}

impl Deref for Pinned {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        self.floats
    }
}

impl DerefMut for Pinned {
    fn deref_mut(&mut self) -> &mut [f32] {
        self.floats
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        if wait(&self.stream).is_ok() {
            let floats = std::mem::take(&mut self.floats);
            // SAFETY: `staging` allocated it, and no copy is under way.
            let _ = unsafe { driver::result::free_host(floats.as_mut_ptr().cast()) };
        }
    }
}

fn describe(error: DriverError) -> String {
    error.error_string().map_or(format!("{:?}", error.0), |text| text.to_string_lossy().into())
}

impl From<DriverError> for Fault {
    fn from(error: DriverError) -> Self {
        match error.0 {
            driver::sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY => Self::OutOfMemory,
            _ => Self::Other(describe(error)),
        }
    }
}

impl From<cublas::result::CublasError> for Fault {
    fn from(error: cublas::result::CublasError) -> Self {
        match error.0 {
            cublas::sys::cublasStatus_t::CUBLAS_STATUS_ALLOC_FAILED => Self::OutOfMemory,
            status => Self::Other(format!("cuBLAS gave {status:?}")),
        }
    }
}

#[test]
#[ignore = "needs NVRTC, though no GPU"]
fn every_form_of_kernel_compiles() {
    use oarlock_graph::{
        Activation, Builder, GradientClip, Initializer, Layout, Mode, Optimizer, Programs, Training,
    };

    use super::steps::{Products, lower};

    let model = || {
        let mut net = Builder::new(1);
        let (table, ids) = (net.table("table", 429, Initializer::constant(0.0))?, net.ids("ids")?);
        let x =
            net.embedding(table, [ids]).and_then(|x| net.fc("wide", x, 1024, Activation::Relu))?;
        let x = net.dropout(x, 0.1).and_then(|x| net.fc("narrow", x, 64, Activation::Tanh))?;
        let x =
            net.layer_norm("norm", x).and_then(|x| net.softmax(x)).and_then(|x| net.pow(x, 1.5))?;
        let (logit, label) = (net.fc("head", x, 1, Activation::Identity)?, net.label("label")?);
        let loss = net.logit_loss(logit, label).and_then(|losses| net.mean(losses))?;
        let training = Training::new(Optimizer::sgd(0.1), Optimizer::sgd(0.1));
        let training = Training { clip: Some(GradientClip::GlobalNorm(1.0)), ..training };
        Programs::minimize_with(net, loss, &training)
    };
    let (origin, layout) =
        (model().unwrap(), Layout { mode: Mode::Sync, servers: 1, trainers: 1, server_threads: 1 });
    let programs = oarlock_graph::trainer_programs(&origin, layout).unwrap().programs;
    let plan = crate::Plan::start(programs).unwrap();
    let kernels = [Products::F32, Products::TensorCores]
        .map(|products| lower(&plan, products, super::ops::lower).unwrap().1);
    let sources = kernels.into_iter().flatten().map(|kernel| Cuda::translate(kernel).unwrap().text);
    for text in std::collections::BTreeSet::from_iter(sources) {
        let code =
            machine_code(&text, (8, 0)).unwrap_or_else(|fault| panic!("{fault:?} in {text}"));
        assert!(code.starts_with(b"\x7fELF"));
    }
}
