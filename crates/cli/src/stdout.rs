//! Writes results. A reader that has seen enough, such as `head`, is no error.

use std::io::{self, BufWriter, StdoutLock, Write};

use crate::{Error, Result};

pub struct Stdout {
    lock: StdoutLock<'static>,
    fault: Option<io::Error>,
}

pub fn stream(write: impl FnOnce(&mut BufWriter<Stdout>) -> Result<()>) -> Result<()> {
    let mut out =
        BufWriter::with_capacity(64 << 10, Stdout { lock: io::stdout().lock(), fault: None });
    let written = write(&mut out).and(out.flush().map_err(Error::from));
    match &out.get_ref().fault {
        Some(fault) if fault.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        Some(fault) => Err(Error::other(format!("cannot write to standard output: {fault}"))),
        None => written,
    }
}

pub fn text(text: &str) -> Result<()> {
    stream(|out| Ok(out.write_all(text.as_bytes())?))
}

pub fn json(value: &impl serde::Serialize) -> Result<()> {
    text(&(serde_json::to_string_pretty(value).map_err(io::Error::from)? + "\n"))
}

impl Stdout {
    fn keep_fault(&mut self, error: io::Error) -> io::Error {
        let kind = error.kind();
        if kind != io::ErrorKind::Interrupted {
            self.fault.get_or_insert(error);
        }
        kind.into()
    }
}

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.lock.write(bytes).map_err(|error| self.keep_fault(error))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.lock.flush().map_err(|error| self.keep_fault(error))
    }
}
