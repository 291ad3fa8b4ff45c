//! Frames as lists of buffers, so that no tensor is copied on its way to or from a socket.
//!
//! Each piece is written as its length in eight bytes, and its bytes padded to a multiple of eight.
//! A tensor is a piece of its own, so it arrives aligned and is used where it lies.

use std::collections::VecDeque;
use std::io::IoSlice;

use bytes::buf::UninitSlice;
use bytes::{Buf, BufMut, Bytes, BytesMut};
use prost::Message as _;

use crate::proto::Frame;

/// Two lengths that no frame has.
pub(super) const PING: u32 = 0;
pub(super) const END: u32 = u32::MAX;
const ALIGNMENT: usize = 8;
/// Anything shorter is cheaper to copy.
const LEAST_SHARED_BYTES: usize = 1024;

#[derive(Default)]
pub(super) struct Pieces {
    /// None is empty.
    pieces: VecDeque<Bytes>,
    len: usize,
}

#[derive(Default)]
struct Encoder {
    done: Vec<Bytes>,
    copied: BytesMut,
}

impl Pieces {
    /// The frame, after its length in four bytes.
    pub fn of(frame: &Frame) -> Self {
        let mut encoder = Encoder::default();
        frame.encode_raw(&mut encoder);
        encoder.done.push(encoder.copied.freeze());
        let padded = |piece: &Bytes| piece.len().next_multiple_of(ALIGNMENT);
        let (mut all, mut between) = (Self::default(), BytesMut::new());
        between.reserve(2 * ALIGNMENT * (encoder.done.len() + 1));
        between.put_u32_le(encoder.done.iter().map(|it| (ALIGNMENT + padded(it)) as u32).sum());
        for piece in encoder.done {
            between.put_u64_le(piece.len() as u64);
            all.push(between.split().freeze());
            between.put_bytes(0, padded(&piece) - piece.len());
            all.push(piece);
        }
        all.push(between.freeze());
        all
    }

    pub fn signal(length: u32) -> Self {
        let mut all = Self::default();
        all.push(Bytes::copy_from_slice(&length.to_le_bytes()));
        all
    }

    pub fn append(&mut self, other: Self) {
        other.pieces.into_iter().for_each(|piece| self.push(piece));
    }

    /// From what follows the length.
    pub fn decode(mut body: Bytes) -> Option<Frame> {
        let mut all = Self::default();
        while !body.is_empty() {
            let len = usize::try_from(body.try_get_u64_le().ok()?).ok()?;
            let padded = len.checked_next_multiple_of(ALIGNMENT).filter(|&it| it <= body.len())?;
            all.push(body.slice(..len));
            body.advance(padded);
        }
        Frame::decode(all).ok()
    }

    fn push(&mut self, piece: Bytes) {
        self.len += piece.len();
        self.pieces.extend((!piece.is_empty()).then_some(piece));
    }
}

impl Buf for Pieces {
    fn remaining(&self) -> usize {
        self.len
    }

    fn chunk(&self) -> &[u8] {
        self.pieces.front().map_or(&[], |piece| piece)
    }

    fn chunks_vectored<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        slices.iter_mut().zip(&self.pieces).for_each(|(slice, it)| *slice = IoSlice::new(it));
        slices.len().min(self.pieces.len())
    }

    fn advance(&mut self, mut count: usize) {
        self.len -= count;
        while let Some(piece) = self.pieces.pop_front_if(|piece| piece.len() <= count) {
            count -= piece.len();
        }
        self.pieces.front_mut().into_iter().for_each(|piece| piece.advance(count));
    }

    fn copy_to_bytes(&mut self, len: usize) -> Bytes {
        if let Some(piece) = self.pieces.front().filter(|piece| len <= piece.len()) {
            let shared = piece.slice(..len);
            self.advance(len);
            return shared;
        }
        let mut copied = BytesMut::with_capacity(len);
        copied.put(self.take(len));
        copied.freeze()
    }
}

// Prost encodes only into this trait, and copies every tensor unless `put` is replaced.
// `scripts/bench steps` shows what the copies cost.
// SAFETY: the three methods that the trait's contract is about are those of `copied`, unchanged.
#[allow(unsafe_code)]
unsafe impl BufMut for Encoder {
    fn remaining_mut(&self) -> usize {
        self.copied.remaining_mut()
    }

    unsafe fn advance_mut(&mut self, count: usize) {
        // SAFETY: the caller has filled so much of what `chunk_mut` gave.
        unsafe { self.copied.advance_mut(count) }
    }

    fn chunk_mut(&mut self) -> &mut UninitSlice {
        self.copied.chunk_mut()
    }

    fn put<T: Buf>(&mut self, mut source: T) {
        if source.remaining() < LEAST_SHARED_BYTES {
            return self.copied.put(source);
        }
        self.done.extend([self.copied.split().freeze(), source.copy_to_bytes(source.remaining())]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::frame::Content;
    use crate::proto::{self, Exchange, Pull};

    fn frame(keys: Vec<Bytes>) -> Frame {
        let exchange =
            Exchange { pulls: vec![Pull { keys, ..Pull::default() }], ..Exchange::default() };
        let body = Some(crate::Message::Exchange(exchange));
        Frame { content: Some(Content::Whole(proto::Message { body })) }
    }

    fn body_of(frame: &Frame) -> Bytes {
        let mut pieces = Pieces::of(frame);
        let len = pieces.get_u32_le() as usize;
        assert_eq!(pieces.remaining(), len);
        pieces.copy_to_bytes(len)
    }

    #[test]
    fn tensors_leave_uncopied_and_arrive_aligned() {
        let keys = Vec::from([0, 5, 1024, 3, 4099, 70_000].map(|len| Bytes::from(vec![7; len])));
        let sent = frame(keys.clone());
        let pieces = Pieces::of(&sent).pieces;
        let is_shared = |keys: &Bytes| pieces.iter().any(|piece| piece.as_ptr() == keys.as_ptr());
        assert!([2, 4, 5].iter().all(|&at| is_shared(&keys[at])));

        let body = body_of(&sent);
        let received = Pieces::decode(body.clone()).unwrap();
        assert_eq!(received, sent);
        let Some(Content::Whole(proto::Message { body: Some(crate::Message::Exchange(it)) })) =
            received.content
        else {
            panic!("it is no exchange")
        };
        for keys in [2, 4, 5].map(|at| &it.pulls[0].keys[at]) {
            assert!(body.as_ptr_range().contains(&keys.as_ptr()));
            assert_eq!((keys.as_ptr() as usize - body.as_ptr() as usize) % ALIGNMENT, 0);
        }
    }

    #[test]
    fn a_cut_or_garbled_frame_is_refused_without_a_panic() {
        let sent = frame(vec![vec![1; 1500].into(), vec![2; 9].into()]);
        let body = body_of(&sent);
        for at in 0..body.len() {
            assert_ne!(Pieces::decode(body.slice(..at)).as_ref(), Some(&sent));
            let mut garbled = body.to_vec();
            garbled[at] ^= 0xff;
            Pieces::decode(garbled.into());
        }
    }
}
