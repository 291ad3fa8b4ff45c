//! Which process of a heter job runs an op.

/// Where the ops inside a [`device_guard`](crate::Builder::device_guard) run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// On the trainer that read the batch.
    Trainer,
    /// On a heter worker of this stage, counted from 1.
    Heter(usize),
}

/// A backward op has the place of the op that it differentiates.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Place {
    /// It needs the data, a table or the servers.
    #[default]
    Bound,
    Guarded(Device),
    /// Outside every guard, in the layer that begins with this matrix product.
    Layer(usize),
}
