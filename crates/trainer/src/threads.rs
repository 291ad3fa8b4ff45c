use std::thread;

use oarlock_wire::Failure;

pub(crate) fn spawn_compute_thread(
    number: usize,
    work: impl FnOnce() + Send + 'static,
) -> Result<(), Failure> {
    let spawned = thread::Builder::new().name(format!("compute-{number}")).spawn(work);
    spawned.map(drop).map_err(|error| {
        Failure::other(format!(
            "cannot start compute thread {number}: {error}; lower train.threads"
        ))
    })
}
