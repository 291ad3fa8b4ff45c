//! Models in other forms: compact or as ONNX, and sparse tables to and from Paddle's text.

mod compact;
mod draft;
mod onnx;
pub mod paddle;

pub use compact::export_compact;
pub use draft::Draft;
pub use onnx::export_onnx;
