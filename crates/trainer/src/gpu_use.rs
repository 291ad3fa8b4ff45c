use oarlock_compute::Executor;
use oarlock_wire::proto::GpuUse;

/// Since the last call. `None` on the CPU.
pub(crate) fn gpu_use(executor: &mut Executor) -> Option<GpuUse> {
    executor
        .take_gpu_wait()
        .map(|(name, time)| GpuUse { name: name.into(), seconds: time.as_secs_f32() })
}
