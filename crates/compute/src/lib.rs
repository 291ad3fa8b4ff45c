//! Oarlock's executor and CPU kernels.
