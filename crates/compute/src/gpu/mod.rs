//! Runs programs on a GPU, through CUDA or Vulkan, from one source for each kernel.
//!
//! `ops` writes each op with the four kinds of kernel in `steps`, `reduce`, `product` and `sparse`.
//! `trace` records those for CubeCL to translate, and `memory` runs them through a `driver`.

mod count;
mod cuda;
mod driver;
mod functions;
mod memory;
mod ops;
mod product;
mod reduce;
mod sparse;
mod steps;
mod trace;
mod vulkan;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use rayon::prelude::*;

use self::cuda::Cuda;
use self::driver::{Driver, Fault, PATIENCE, Source};
use self::memory::Memory;
use self::steps::{Products, Steps};
use self::vulkan::Vulkan;
use crate::plan::backend::{Backend, Choice, Gpu, Placed};
use crate::{ComputeError, Plan, Precision};

const INSTALL_CUDA: &str =
    "install the Python package with its `cuda` extra, or add its folder to LD_LIBRARY_PATH";

/// An API, and a number among its GPUs.
type Address = (&'static str, usize);

/// They stay open, so that their kernels are compiled once in a process.
static OPENED: Mutex<BTreeMap<Address, Arc<dyn Gpu>>> = Mutex::new(BTreeMap::new());
/// CubeCL numbers a kernel's temporaries with one counter for the whole process.
static TRANSLATING: Mutex<()> = Mutex::new(());

struct Opened<D: Driver> {
    driver: Arc<D>,
    kernels: Mutex<HashMap<Source, Arc<D::Kernel>>>,
}

/// A plan's steps, and the kernels that they launch.
struct Compiled<D: Driver> {
    driver: Arc<D>,
    steps: Steps,
    kernels: Vec<Arc<D::Kernel>>,
}

pub(crate) fn has_cuda() -> bool {
    cuda::has_driver() && cuda::has_compiler() && cuda::find(Choice::Rank(0)).is_ok()
}

/// Takes CUDA where it is whole, and else Vulkan, unless `OARLOCK_GPU` names one.
pub(crate) fn open(choice: Choice) -> Result<Arc<dyn Gpu>, String> {
    check_not_forked()?;
    let no_compiler = || format!("CUDA needs NVRTC, its run-time compiler; {INSTALL_CUDA}");
    let has_driver = match std::env::var_os("OARLOCK_GPU").unwrap_or_default().to_str() {
        Some("") => cuda::has_driver(),
        Some("vulkan") => false,
        Some("cuda") if !cuda::has_driver() => {
            return Err("OARLOCK_GPU is cuda, but NVIDIA's driver is missing; install it".into());
        }
        Some("cuda") if !cuda::has_compiler() => return Err(no_compiler()),
        Some("cuda") => true,
        other => {
            let other = other.unwrap_or_default();
            return Err(format!("OARLOCK_GPU is {other:?}; set it to cuda or vulkan, or unset it"));
        }
    };
    if has_driver && cuda::has_compiler() {
        let number = cuda::find(choice)?;
        return open_once(number, || Cuda::open(number));
    }
    let adapters = &*vulkan::ADAPTERS;
    if has_driver && adapters.iter().all(vulkan::is_software) {
        return Err(no_compiler());
    }
    if adapters.is_empty() {
        return Err("no GPU was found: there is neither NVIDIA's driver nor a Vulkan driver; install your GPU's driver, and in a container pass the GPU in".into());
    }
    let visible = std::env::var_os("CUDA_VISIBLE_DEVICES");
    let visible = visible.as_ref().map(|text| text.to_string_lossy());
    let number = vulkan::find(choice, adapters.len(), visible.as_deref())?;
    open_once(number, || {
        let opened = Vulkan::open(&adapters[number])?;
        if vulkan::is_software(&adapters[number]) {
            tracing::warn!(
                "no real GPU was found: {} is a Vulkan driver that computes on the CPU, far more slowly than the device `cpu`; use it only for tests",
                opened.name()
            );
        } else if has_driver {
            tracing::warn!("using Vulkan, as {}", no_compiler());
        }
        Ok(opened)
    })
}

/// A driver's threads do not survive a fork, and a child that used it would hang.
fn check_not_forked() -> Result<(), String> {
    static OWNER: OnceLock<u32> = OnceLock::new();
    match *OWNER.get_or_init(std::process::id) == std::process::id() {
        true => Ok(()),
        false => Err("this process was forked from one that uses a GPU, and so cannot; start it with `spawn`".into()),
    }
}

fn open_once<D: Driver>(
    number: usize,
    open: impl FnOnce() -> Result<D, Fault>,
) -> Result<Arc<dyn Gpu>, String> {
    let mut opened = OPENED.lock();
    if let Some(gpu) = opened.get(&(D::API, number)) {
        return Ok(gpu.clone());
    }
    let driver =
        open().map_err(|fault| failure(&number.to_string(), fault, "a start", 0).to_string())?;
    tracing::info!("computing on GPU {number}, {}, through {}", driver.name(), D::API);
    let gpu = Arc::new(Opened { driver: Arc::new(driver), kernels: Mutex::default() });
    opened.insert((D::API, number), gpu.clone());
    Ok(gpu)
}

impl<D: Driver> Gpu for Opened<D> {
    fn describe(&self) -> String {
        format!("{} through {}", self.driver.name(), D::API)
    }

    fn has_tensor_cores(&self) -> Result<bool, String> {
        self.driver.has_tensor_cores()
    }

    fn place(&self, plan: &Plan, precision: Precision) -> Result<Arc<dyn Placed>, ComputeError> {
        let products = match precision {
            Precision::F32 => Products::F32,
            Precision::Bf16 if self.has_tensor_cores() == Ok(true) => Products::TensorCores,
            Precision::Bf16 => Products::Rounded,
        };
        let failure = |fault| failure(self.driver.name(), fault, "the model's kernels", 0);
        let (steps, kernels) = steps::lower(plan, products, ops::lower)?;
        let sources: Result<Vec<Source>, Fault> = {
            let _alone = TRANSLATING.lock();
            kernels.into_iter().map(D::translate).collect()
        };
        let (sources, mut known) = (sources.map_err(failure)?, self.kernels.lock());
        let new: HashSet<&Source> = sources.iter().filter(|&it| !known.contains_key(it)).collect();
        let driver = &*self.driver;
        let compile = |source: &Source| Ok((source.clone(), Arc::new(driver.compile(source)?)));
        let compiled: Result<Vec<_>, Fault> = new.into_par_iter().map(compile).collect();
        known.extend(compiled.map_err(failure)?);
        let kernels = sources.iter().map(|source| known[source].clone()).collect();
        Ok(Arc::new(Compiled { driver: self.driver.clone(), steps, kernels }))
    }
}

impl<D: Driver> Placed for Compiled<D> {
    fn gpu(&self) -> &str {
        self.driver.name()
    }

    fn backend(self: Arc<Self>) -> Box<dyn Backend> {
        Box::new(Memory::new(self))
    }

    fn backend_with(self: Arc<Self>, weights: &[f32]) -> Result<Box<dyn Backend>, ComputeError> {
        let mut memory = Memory::new(self);
        memory.host_weights(weights.len())?.copy_from_slice(weights);
        Ok(Box::new(memory))
    }
}

/// `held` is the bytes that the failing thread has on the GPU.
fn failure(gpu: &str, fault: Fault, task: &str, held: usize) -> ComputeError {
    ComputeError::Gpu(match fault {
        Fault::OutOfMemory if held == 0 => format!(
            "GPU {gpu} has no memory for {task}; use a smaller batch_size or model, or free some of its memory"
        ),
        Fault::OutOfMemory => format!(
            "GPU {gpu} has no memory for {task}, beside the {} MiB that this thread holds; use a smaller batch_size or fewer threads, or free some of its memory",
            held.div_ceil(1 << 20)
        ),
        Fault::TooLarge => format!(
            "GPU {gpu} has no memory for {task}, which is more than one buffer can hold; use a smaller batch_size or model"
        ),
        Fault::TimedOut => format!(
            "GPU {gpu} did not finish a batch in {} s; check the GPU, or use a smaller batch_size",
            PATIENCE.as_secs()
        ),
        Fault::Other(cause) => format!("GPU {gpu} failed on {task}: {cause}"),
    })
}
