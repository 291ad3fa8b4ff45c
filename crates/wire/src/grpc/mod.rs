//! Links as long-lived gRPC streams, each on an HTTP/2 connection of its own.
//!
//! HTTP/2 pings tell a frozen peer from a busy one: network threads answer them, and never compute.
//! Without TLS, a link to a process of the same host moves to a Unix socket as it opens.

mod client;
mod codec;
mod credentials;
mod server;
mod streaming;

pub use client::GrpcDialer;
pub(crate) use codec::FrameCodec;
pub use credentials::{Credentials, Stream, Tls};
pub use server::{Listener, OtherProtocol, serve};

/// What a peer may send before it has to wait for the reader.
const WINDOW_BYTES: u32 = 16 << 20;
/// Large HTTP/2 frames mean few system calls for each tensor.
const HTTP2_FRAME_BYTES: u32 = 1 << 20;

/// Gives both ends' connection builders the same settings; hyper has no trait that covers them.
macro_rules! configure {
    ($builder:expr, $timeout:expr) => {
        $builder
            .timer(hyper_util::rt::TokioTimer::new())
            .initial_stream_window_size($crate::grpc::WINDOW_BYTES)
            .initial_connection_window_size($crate::grpc::WINDOW_BYTES)
            .max_frame_size($crate::grpc::HTTP2_FRAME_BYTES)
            .max_send_buf_size($crate::grpc::WINDOW_BYTES as usize)
            .keep_alive_interval($timeout / 5)
            .keep_alive_timeout($timeout * 7 / 10)
    };
}
use configure;
