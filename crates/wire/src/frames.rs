//! Cuts messages into frames on one side of a stream, and joins them on the other.

use std::cell::Cell;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use bytes::Bytes;
use prost::Message as _;
use tokio::sync::{Notify, mpsc};

use crate::proto::frame::Content;
use crate::proto::{self, Frame};
use crate::{MAX_IN_FLIGHT, MAX_LANES, MAX_MESSAGE_BYTES, Message, Outbox, PIECE_BYTES};

/// gRPC's own limit: a piece and its framing.
pub(crate) const MAX_FRAME_BYTES: usize = PIECE_BYTES + 64;
/// Up to this size, waking another thread to move a message costs more than moving it.
pub(crate) const SHORT_BYTES: usize = 256 << 10;
/// How long a link waits before it asks a full inbox again.
pub(crate) const WHILE_FULL: Duration = Duration::from_millis(1);
/// More than an honest peer can have outstanding, since each lane's batches are bounded.
const QUEUE_FRAMES: usize = 2 * MAX_LANES as usize * MAX_IN_FLIGHT;

/// Why a link has closed.
pub(crate) const CLOSED: &str = "it closed the link";
pub(crate) const CUT: &str = "its connection was cut";
pub(crate) const MALFORMED: &str = "it sent a malformed message";
pub(crate) const SILENT: &str = "it was silent for cluster.timeout_seconds";

/// A way for the sender's own thread to write a frame, past the queue.
pub(crate) trait Bypass: Send + Sync {
    /// Whether it took the frame, which must follow the `queued` that have gone through the queue.
    fn offer(&self, frame: &Frame, queued: u64) -> bool;
}

pub(crate) struct StreamOutbox {
    frames: mpsc::Sender<Frame>,
    queued: Cell<u64>,
    bypass: Arc<OnceLock<Weak<dyn Bypass>>>,
    has_overflowed: Cell<bool>,
    ended: Arc<Notify>,
}

/// The network's side of a [`StreamOutbox`].
pub(crate) struct Outgoing {
    pub frames: mpsc::Receiver<Frame>,
    pub bypass: Arc<OnceLock<Weak<dyn Bypass>>>,
    /// Notified when the outbox is dropped or overflows.
    pub ended: Arc<Notify>,
}

/// The pieces of a message that have come so far.
#[derive(Default)]
pub(crate) struct Joiner(Vec<u8>);

pub(crate) fn outbox() -> (StreamOutbox, Outgoing) {
    let (sender, frames) = mpsc::channel(QUEUE_FRAMES);
    let outgoing = Outgoing { frames, bypass: Arc::default(), ended: Arc::default() };
    let outbox = StreamOutbox {
        frames: sender,
        queued: Cell::new(0),
        bypass: outgoing.bypass.clone(),
        has_overflowed: Cell::new(false),
        ended: outgoing.ended.clone(),
    };
    (outbox, outgoing)
}

impl Outbox for StreamOutbox {
    fn send(&self, message: Message) {
        // Once the queue has been full, nothing may follow the gap.
        if self.has_overflowed.get() {
            return;
        }
        let (len, frame) = (message.encoded_len(), |content| Frame { content: Some(content) });
        let message = proto::Message { body: Some(message) };
        if len <= PIECE_BYTES {
            let whole = frame(Content::Whole(message));
            let bypass = self.bypass.get().filter(|_| len <= SHORT_BYTES).and_then(Weak::upgrade);
            if !bypass.is_some_and(|bypass| bypass.offer(&whole, self.queued.get())) {
                self.queue([whole].into_iter());
            }
            return;
        }
        let bytes = Bytes::from(message.encode_to_vec());
        self.queue((0..bytes.len()).step_by(PIECE_BYTES).map(|start| {
            frame(match start + PIECE_BYTES {
                end if end < bytes.len() => Content::Piece(bytes.slice(start..end)),
                _ => Content::LastPiece(bytes.slice(start..)),
            })
        }));
    }
}

impl StreamOutbox {
    fn queue(&self, frames: impl ExactSizeIterator<Item = Frame>) {
        let Ok(places) = self.frames.try_reserve_many(frames.len()) else {
            self.has_overflowed.set(true);
            return self.ended.notify_one();
        };
        self.queued.update(|queued| queued + frames.len() as u64);
        places.zip(frames).for_each(|(place, frame)| place.send(frame));
    }
}

impl Drop for StreamOutbox {
    fn drop(&mut self) {
        self.ended.notify_one();
    }
}

impl Joiner {
    /// Gives the message that this frame ends, if any. The error is why the link must close.
    pub fn add(&mut self, frame: Frame) -> Result<Option<Message>, String> {
        let is_last = matches!(frame.content, Some(Content::LastPiece(_)));
        let message = match frame.content {
            Some(Content::Whole(message)) => Some(message),
            Some(Content::Piece(piece) | Content::LastPiece(piece)) => {
                if self.0.len() + piece.len() > MAX_MESSAGE_BYTES
                    || self.0.try_reserve(piece.len()).is_err()
                {
                    return Err(format!(
                        "it sent a message above the limit of {MAX_MESSAGE_BYTES} bytes"
                    ));
                }
                self.0.extend_from_slice(&piece);
                if !is_last {
                    return Ok(None);
                }
                proto::Message::decode(Bytes::from(std::mem::take(&mut self.0))).ok()
            }
            None => None,
        };
        message.and_then(|message| message.body).map(Some).ok_or_else(|| MALFORMED.into())
    }
}
