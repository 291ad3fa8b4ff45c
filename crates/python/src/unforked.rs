//! Keeps a forked child from tearing down what its parent still uses.

use std::{mem, process};

use parking_lot::Mutex;

/// A value with threads, sockets or files. A forked child has none of those threads, and shares
/// the rest with its parent, so there the value is never dropped.
pub struct Unforked<T> {
    pub value: Mutex<Option<T>>,
    process: u32,
}

impl<T> Unforked<T> {
    pub fn new(value: T) -> Self {
        Self { value: Mutex::new(Some(value)), process: process::id() }
    }

    /// If so, the lock may be held by a thread that is gone.
    pub fn is_inherited(&self) -> bool {
        self.process != process::id()
    }

    /// Waits for the lock.
    pub fn close(&self) {
        if !self.is_inherited() {
            drop(self.value.lock().take());
        }
    }
}

impl<T> Drop for Unforked<T> {
    fn drop(&mut self) {
        if self.is_inherited() {
            mem::forget(self.value.get_mut().take());
        }
    }
}
