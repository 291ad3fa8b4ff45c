//! Shares this machine's GPUs out among its processes.

use std::process::Command;

use crate::Launch;
use crate::layout::Layout;
use crate::member::Member;

/// Gives `member` the next of the launch's GPUs, as its only one. The heter workers of GPU stages
/// come first, and then the trainers.
pub(crate) fn set_variables(
    launch: &Launch,
    layout: &Layout,
    command: &mut Command,
    member: Member,
) {
    let is_gpu_worker =
        |member| layout.heter_stage(member).is_some_and(|stage| launch.gpu_stages.contains(&stage));
    if is_gpu_worker(member) {
        command.env("HETER_DEVICE_TYPE", "gpu");
    }
    let takers = layout.members().filter(|&member| is_gpu_worker(member) || member.is_trainer());
    if let Some((_, gpu)) = takers.zip(launch.gpus.iter().cycle()).find(|(at, _)| *at == member) {
        command.env("CUDA_VISIBLE_DEVICES", gpu).env("FLAGS_selected_gpus", "0");
    }
}
