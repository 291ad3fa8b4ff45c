//! Reads a pipe with a deadline.

use std::io::{self, Cursor, ErrorKind, Read};
use std::path::Path;
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::thread;
use std::time::{Duration, Instant};

use super::access::{Access, is_remote};
use crate::DataError;

const BLOCK_BYTES: usize = 64 << 10;
const QUEUED_BLOCKS: usize = 16;
const INTERRUPT_POLL: Duration = Duration::from_millis(100);

/// A read fails with [`ErrorKind::TimedOut`] once the writer has been silent for too long.
pub(super) struct Pipe {
    timeout: Duration,
    is_interrupted: fn() -> bool,
    blocks: Receiver<io::Result<Vec<u8>>>,
    block: Cursor<Vec<u8>>,
}

impl Pipe {
    /// A thread does the reading, and the opening too, which for a named pipe waits for a writer.
    pub fn start<R: Read>(
        open: impl FnOnce() -> io::Result<R> + Send + 'static,
        access: &Access,
    ) -> io::Result<Pipe> {
        let (sender, blocks) = sync_channel(QUEUED_BLOCKS);
        thread::Builder::new().spawn(move || match open() {
            Ok(pipe) => blocks_of(pipe).try_for_each(|block| sender.send(block)),
            Err(error) => sender.send(Err(error)),
        })?;
        let Access { timeout, is_interrupted, .. } = *access;
        Ok(Pipe { timeout, is_interrupted, blocks, block: Cursor::default() })
    }
}

impl Read for Pipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let start = Instant::now();
        while self.block.position() == self.block.get_ref().len() as u64 {
            if (self.is_interrupted)() {
                return Err(io::Error::other(DataError::Interrupted));
            }
            match self.blocks.recv_timeout(INTERRUPT_POLL.min(self.timeout)) {
                Ok(block) => self.block = Cursor::new(block?),
                Err(RecvTimeoutError::Timeout) if start.elapsed() < self.timeout => {}
                Err(RecvTimeoutError::Timeout) => {
                    let seconds = self.timeout.as_secs_f64();
                    let problem = format!(
                        "nothing was written to it for {seconds} s (in a job, `data.timeout_seconds` allows more)"
                    );
                    return Err(io::Error::new(ErrorKind::TimedOut, problem));
                }
                Err(RecvTimeoutError::Disconnected) => return Ok(0),
            }
        }
        self.block.read(buffer)
    }
}

/// Whether `path` is on this machine, and can be read only once.
pub(super) fn is_pipe(path: &Path) -> bool {
    !is_remote(path) && path.exists() && !path.is_file()
}

/// Whatever each read gives, never empty.
pub(super) fn blocks_of(mut pipe: impl Read) -> impl Iterator<Item = io::Result<Vec<u8>>> {
    let mut buffer = vec![0; BLOCK_BYTES];
    std::iter::from_fn(move || {
        loop {
            match pipe.read(&mut buffer) {
                Ok(0) => return None,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                read => return Some(read.map(|count| buffer[..count].to_vec())),
            }
        }
    })
}
