//! Other systems' files: models as ONNX, and sparse tables to and from Paddle's text.

mod draft;
mod onnx;
pub mod paddle;

pub use onnx::export_onnx;
