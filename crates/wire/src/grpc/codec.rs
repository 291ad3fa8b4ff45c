//! Prost's codec, but making room for a whole frame at once, so that no tensor is copied twice.

use std::marker::PhantomData;

use prost::Message;
use tonic::Status;
use tonic::codec::{BufferSettings, Codec, EncodeBuf, Encoder};
use tonic_prost::{ProstCodec, ProstDecoder};

#[derive(Default)]
pub struct FrameCodec<T>(PhantomData<T>);

impl<T: Message + Default + 'static> Codec for FrameCodec<T> {
    type Encode = T;
    type Decode = T;
    type Encoder = Self;
    type Decoder = ProstDecoder<T>;

    fn encoder(&mut self) -> Self {
        Self::default()
    }

    fn decoder(&mut self) -> Self::Decoder {
        ProstCodec::<T, T>::raw_decoder(BufferSettings::default())
    }
}

impl<T: Message> Encoder for FrameCodec<T> {
    type Item = T;
    type Error = Status;

    fn encode(&mut self, frame: T, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.reserve(frame.encoded_len());
        frame.encode(buffer).map_err(|error| Status::internal(error.to_string()))
    }
}
