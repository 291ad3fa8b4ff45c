//! The threads that move a process's bytes and answer its pings.

use std::time::Duration;

use tokio::runtime::{Builder, Handle, Runtime};

#[doc(hidden)]
pub struct NetworkThreads {
    /// Taken when dropped.
    runtime: Option<Runtime>,
    pub handle: Handle,
}

impl NetworkThreads {
    pub fn start(threads: usize) -> std::io::Result<Self> {
        let runtime = Builder::new_multi_thread()
            .worker_threads(threads)
            .thread_name("network")
            .enable_all()
            .build()?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }
}

impl Drop for NetworkThreads {
    fn drop(&mut self) {
        // A name that is still being resolved must not hold up the exit.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_timeout(Duration::from_millis(200));
        }
    }
}
