//! Any GPU with a Vulkan driver, through wgpu.

use std::num::NonZero;
use std::sync::{LazyLock, mpsc};

use cubecl::Compiler;
use cubecl::future::block_on;
use cubecl::prelude::{AddressType, ExecutionMode, KernelDefinition};
use cubecl_wgpu::WgslCompiler;
use wgpu::{Adapter, Buffer, BufferUsages, DeviceType};

use super::Choice;
use super::driver::{Driver, Fault, PATIENCE, Queue, Source};
use super::steps::Product;
use super::trace::{Arguments, ENTRY_POINT};

#[derive(Clone)]
pub(super) struct Vulkan {
    device: wgpu::Device,
    queue: wgpu::Queue,
    name: String,
}

/// Launches gather here, and go to the device together.
pub(super) struct Commands {
    vulkan: Vulkan,
    launches: Vec<(wgpu::ComputePipeline, Vec<Buffer>, [u32; 2])>,
    arguments: Vec<Arguments>,
    /// Where the arguments go, and where the results come back.
    inbox: Option<Buffer>,
    outbox: Option<Buffer>,
}

/// Discrete GPUs if there are any, else other GPUs, else drivers that compute on the CPU.
pub(super) static ADAPTERS: LazyLock<Vec<Adapter>> = LazyLock::new(|| {
    let (backends, flags) = (wgpu::Backends::VULKAN, wgpu::InstanceFlags::empty());
    let plain = wgpu::InstanceDescriptor::new_without_display_handle();
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor { backends, flags, ..plain });
    let mut adapters = block_on(instance.enumerate_adapters(backends));
    let rank = |adapter: &Adapter| {
        (is_software(adapter), adapter.get_info().device_type != DeviceType::DiscreteGpu)
    };
    let best = adapters.iter().map(rank).min();
    adapters.retain(|adapter| Some(rank(adapter)) == best);
    // The order of `nvidia-smi`, and the same in every process.
    adapters.sort_by_key(|adapter| adapter.get_info().device_pci_bus_id);
    adapters
});

pub(super) fn is_software(adapter: &Adapter) -> bool {
    adapter.get_info().device_type == DeviceType::Cpu
}

/// The number of the chosen one of `count` adapters. Vulkan does not read `CUDA_VISIBLE_DEVICES`,
/// so its value is given as `visible`.
pub(super) fn find(choice: Choice, count: usize, visible: Option<&str>) -> Result<usize, String> {
    let Some(visible) = visible else { return choice.among(count) };
    let numbers =
        visible.split(',').map(|number| number.trim().parse().ok().filter(|&at| at < count));
    let numbers: Vec<usize> = numbers.collect::<Option<_>>().ok_or_else(|| {
        format!(
            "CUDA_VISIBLE_DEVICES is {visible:?}, but Vulkan's GPUs are numbered from 0 to {}; list some of those, or unset it",
            count - 1
        )
    })?;
    Ok(numbers[choice.among(numbers.len())?])
}

impl Vulkan {
    pub fn open(adapter: &Adapter) -> Result<Self, Fault> {
        let limits =
            wgpu::DeviceDescriptor { required_limits: adapter.limits(), ..Default::default() };
        let (device, queue) = block_on(adapter.request_device(&limits)).map_err(Fault::other)?;
        Ok(Self { device, queue, name: adapter.get_info().name })
    }

    /// wgpu panics on any error that no scope catches.
    fn checked<T>(&self, act: impl FnOnce() -> T) -> Result<T, Fault> {
        use wgpu::ErrorFilter::{Internal, OutOfMemory, Validation};
        let scopes =
            [Internal, Validation, OutOfMemory].map(|kind| self.device.push_error_scope(kind));
        let result = act();
        let errors =
            Vec::from_iter(scopes.into_iter().rev().filter_map(|scope| block_on(scope.pop())));
        match errors.first() {
            None => Ok(result),
            Some(wgpu::Error::OutOfMemory { .. }) => Err(Fault::OutOfMemory),
            Some(error) => Err(Fault::other(error)),
        }
    }

    fn allocate(&self, size: u64, usage: BufferUsages) -> Result<Buffer, Fault> {
        let limits = self.device.limits();
        let is_bound = usage.contains(BufferUsages::STORAGE);
        if size > limits.max_buffer_size
            || is_bound && size > limits.max_storage_buffer_binding_size
        {
            return Err(Fault::TooLarge);
        }
        let buffer = wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false };
        self.checked(|| self.device.create_buffer(&buffer))
    }

    fn at_least(
        &self,
        kept: &mut Option<Buffer>,
        size: u64,
        usage: BufferUsages,
    ) -> Result<Buffer, Fault> {
        let buffer = match kept.take().filter(|buffer| buffer.size() >= size) {
            Some(buffer) => buffer,
            None => self.allocate(
                (size + size / 8).next_multiple_of(256) + 256,
                usage | BufferUsages::COPY_DST,
            )?,
        };
        Ok(kept.insert(buffer).clone())
    }
}

impl Driver for Vulkan {
    const API: &str = "Vulkan";
    type Kernel = wgpu::ComputePipeline;
    type Buffer = Buffer;
    type Staging = Vec<f32>;
    type Queue = Commands;

    fn name(&self) -> &str {
        &self.name
    }

    fn has_tensor_cores(&self) -> Result<bool, String> {
        Ok(false)
    }

    fn translate(kernel: KernelDefinition) -> Result<Source, Fault> {
        let (buffers, addresses) = (kernel.buffers.len(), AddressType::U32.unsigned_type());
        let shader = WgslCompiler::default()
            .compile(kernel, &Default::default(), ExecutionMode::Unchecked, addresses)
            .map_err(Fault::other)?;
        Ok(Source { text: shader.to_string(), buffers, shared_bytes: shader.shared_memory_bytes() })
    }

    fn compile(&self, source: &Source) -> Result<Self::Kernel, Fault> {
        let entries = Vec::from_iter((0..=source.buffers).map(|at| wgpu::BindGroupLayoutEntry {
            binding: at as u32,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer {
                ty: wgpu::BufferBindingType::Storage { read_only: at == source.buffers },
                has_dynamic_offset: false,
                min_binding_size: None,
            },
            count: None,
        }));
        let (device, label) = (&self.device, None);
        self.checked(|| {
            let group = wgpu::BindGroupLayoutDescriptor { label, entries: &entries };
            let bind_group_layouts = &[Some(&device.create_bind_group_layout(&group))];
            let layout =
                wgpu::PipelineLayoutDescriptor { label, bind_group_layouts, immediate_size: 0 };
            let source = wgpu::ShaderSource::Wgsl(source.text.as_str().into());
            device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label,
                layout: Some(&device.create_pipeline_layout(&layout)),
                module: &device
                    .create_shader_module(wgpu::ShaderModuleDescriptor { label, source }),
                entry_point: Some(ENTRY_POINT),
                compilation_options: wgpu::PipelineCompilationOptions {
                    zero_initialize_workgroup_memory: false,
                    ..Default::default()
                },
                cache: None,
            })
        })
    }

    fn queue(&self) -> Result<Commands, Fault> {
        let vulkan = self.clone();
        Ok(Commands {
            vulkan,
            launches: Vec::new(),
            arguments: Vec::new(),
            inbox: None,
            outbox: None,
        })
    }
}

impl Commands {
    fn record(&self, encoder: &mut wgpu::CommandEncoder, inbox: &Buffer) {
        const STRIDE: u64 = size_of::<Arguments>() as u64;
        let mut pass = encoder.begin_compute_pass(&Default::default());
        for (number, (pipeline, buffers, [x, y])) in (0..).zip(&self.launches) {
            let arguments = wgpu::BufferBinding {
                buffer: inbox,
                offset: number * STRIDE,
                size: NonZero::new(STRIDE),
            };
            let resources = buffers.iter().map(Buffer::as_entire_binding);
            let entries = (0..).zip(resources.chain([wgpu::BindingResource::Buffer(arguments)]));
            let group = self.vulkan.device.create_bind_group(&wgpu::BindGroupDescriptor {
                label: None,
                layout: &pipeline.get_bind_group_layout(0),
                entries: &Vec::from_iter(
                    entries.map(|(binding, resource)| wgpu::BindGroupEntry { binding, resource }),
                ),
            });
            pass.set_pipeline(pipeline);
            pass.set_bind_group(0, &group, &[]);
            pass.dispatch_workgroups(*x, *y, 1);
        }
    }
}

impl Queue<Vulkan> for Commands {
    fn buffer(&mut self, len: usize) -> Result<Buffer, Fault> {
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        self.vulkan.allocate(4 * len as u64, usage)
    }

    fn staging(&mut self, len: usize) -> Result<Vec<f32>, Fault> {
        bytemuck::try_zeroed_vec(len).map_err(|()| Fault::OutOfMemory)
    }

    fn upload(&mut self, from: &[f32], to: &Buffer) -> Result<(), Fault> {
        self.vulkan.checked(|| self.vulkan.queue.write_buffer(to, 0, bytemuck::cast_slice(from)))
    }

    fn launch(
        &mut self,
        kernel: &wgpu::ComputePipeline,
        buffers: &[&Buffer],
        arguments: &Arguments,
        workgroups: [u32; 2],
    ) -> Result<(), Fault> {
        self.launches.push((
            kernel.clone(),
            buffers.iter().copied().cloned().collect(),
            workgroups,
        ));
        self.arguments.push(*arguments);
        Ok(())
    }

    fn multiply(&mut self, _: Product<usize, &Buffer>) -> Result<(), Fault> {
        unreachable!("it claims no tensor cores")
    }

    fn finish(&mut self, downloads: &mut [(&Buffer, &mut [f32])]) -> Result<(), Fault> {
        let (vulkan, arguments) =
            (&self.vulkan, bytemuck::cast_slice(self.arguments.as_flattened()));
        let bytes = |floats: &[f32]| size_of_val(floats) as u64;
        let inbox =
            vulkan.at_least(&mut self.inbox, arguments.len() as u64, BufferUsages::STORAGE)?;
        let total = downloads.iter().map(|(_, to)| bytes(to)).sum();
        let outbox = vulkan.at_least(&mut self.outbox, total, BufferUsages::MAP_READ)?;
        let (sender, mapped) = mpsc::channel();
        let submission = vulkan.checked(|| {
            vulkan.queue.write_buffer(&inbox, 0, arguments);
            let mut encoder = vulkan.device.create_command_encoder(&Default::default());
            self.record(&mut encoder, &inbox);
            downloads.iter().fold(0, |start, (from, to)| {
                encoder.copy_buffer_to_buffer(from, 0, &outbox, start, bytes(to));
                start + bytes(to)
            });
            encoder.map_buffer_on_submit(&outbox, wgpu::MapMode::Read, .., move |result| {
                let _ = sender.send(result);
            });
            vulkan.queue.submit([encoder.finish()])
        });
        self.launches.clear();
        self.arguments.clear();

        let wait =
            wgpu::PollType::Wait { submission_index: Some(submission?), timeout: Some(PATIENCE) };
        vulkan.checked(|| vulkan.device.poll(wait))?.map_err(|_| Fault::TimedOut)?;
        // Another thread's poll may be the one that reports it.
        mapped.recv_timeout(PATIENCE).map_err(|_| Fault::TimedOut)?.map_err(Fault::other)?;
        let results = outbox.get_mapped_range(..);
        downloads.iter_mut().fold(&results[..], |results, (_, to)| {
            let (own, rest) = results.split_at(size_of_val(*to));
            bytemuck::cast_slice_mut(to).copy_from_slice(own);
            rest
        });
        drop(results);
        outbox.unmap();
        Ok(())
    }
}

#[test]
fn cuda_visible_devices_numbers_vulkans_gpus_too() {
    assert_eq!(find(Choice::Number(1), 4, Some("3, 2")), Ok(2));
    assert_eq!(find(Choice::Rank(5), 4, None), Ok(1));
    assert_eq!(find(Choice::Rank(2), 4, Some("3,2")), Ok(3));
    for hidden in ["", "-1", "4", "GPU-8932f937"] {
        assert!(find(Choice::Rank(0), 4, Some(hidden)).unwrap_err().contains("from 0 to 3"));
    }
    assert!(find(Choice::Number(2), 4, Some("3,2")).is_err());
}
