//! Cuts messages into frames on one side of a stream, and joins them on the other.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use prost::Message as _;
use tokio::sync::{Notify, mpsc};

use crate::proto::frame::Content;
use crate::proto::{self, Frame};
use crate::{Inbox, MAX_IN_FLIGHT, MAX_LANES, MAX_MESSAGE_BYTES, Message, Outbox};

const PIECE_BYTES: usize = 4 << 20;
/// gRPC's own limit: a piece and its framing.
pub(crate) const MAX_FRAME_BYTES: usize = PIECE_BYTES + 64;
/// More than an honest peer can have outstanding, since each lane's batches are bounded.
const QUEUE_FRAMES: usize = 2 * MAX_LANES as usize * MAX_IN_FLIGHT;

/// Why a link has closed.
pub(crate) const CLOSED: &str = "it closed the link";
pub(crate) const CUT: &str = "its connection was cut";
pub(crate) const MALFORMED: &str = "it sent a malformed message";
pub(crate) const SILENT: &str = "it was silent for cluster.timeout_seconds";

/// The receiving side of a stream.
pub(crate) trait Frames {
    /// The error is why there are no more.
    fn next(&mut self) -> impl Future<Output = Result<Frame, String>> + Send;
}

pub(crate) struct StreamOutbox {
    frames: mpsc::Sender<Frame>,
    has_overflowed: Cell<bool>,
    ended: Arc<Notify>,
}

/// The network's side of a [`StreamOutbox`].
pub(crate) struct Outgoing {
    pub frames: mpsc::Receiver<Frame>,
    /// Notified when the outbox is dropped or overflows.
    pub ended: Arc<Notify>,
}

pub(crate) fn outbox() -> (StreamOutbox, Outgoing) {
    let ((sender, frames), ended) = (mpsc::channel(QUEUE_FRAMES), Arc::new(Notify::new()));
    (
        StreamOutbox { frames: sender, has_overflowed: Cell::new(false), ended: ended.clone() },
        Outgoing { frames, ended },
    )
}

impl Outbox for StreamOutbox {
    fn send(&self, message: Message) {
        let message = proto::Message { body: Some(message) };
        let pieces = message.encoded_len().div_ceil(PIECE_BYTES);
        // Once the queue has been full, nothing may follow the gap.
        let Some(mut places) =
            self.frames.try_reserve_many(pieces).ok().filter(|_| !self.has_overflowed.get())
        else {
            self.has_overflowed.set(true);
            return self.ended.notify_one();
        };
        let mut send =
            |content| places.next().map(|place| place.send(Frame { content: Some(content) }));
        if pieces <= 1 {
            send(Content::Whole(message));
            return;
        }
        let mut rest = Bytes::from(message.encode_to_vec());
        while rest.len() > PIECE_BYTES {
            send(Content::Piece(rest.split_to(PIECE_BYTES)));
        }
        send(Content::LastPiece(rest));
    }
}

impl Drop for StreamOutbox {
    fn drop(&mut self) {
        self.ended.notify_one();
    }
}

/// Delivers messages until the stream ends, and returns why it did.
pub(crate) async fn receive(mut frames: impl Frames, inbox: &dyn Inbox) -> String {
    let mut pieces = Vec::new();
    loop {
        while inbox.is_full() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        let content = match frames.next().await {
            Ok(frame) => frame.content,
            Err(reason) => return reason,
        };
        let is_last = matches!(content, Some(Content::LastPiece(_)));
        let message = match content {
            Some(Content::Whole(message)) => Some(message),
            Some(Content::Piece(piece) | Content::LastPiece(piece)) => {
                if pieces.len() + piece.len() > MAX_MESSAGE_BYTES
                    || pieces.try_reserve(piece.len()).is_err()
                {
                    return format!(
                        "it sent a message above the limit of {MAX_MESSAGE_BYTES} bytes"
                    );
                }
                pieces.extend_from_slice(&piece);
                if !is_last {
                    continue;
                }
                proto::Message::decode(Bytes::from(std::mem::take(&mut pieces))).ok()
            }
            None => None,
        };
        match message.and_then(|message| message.body) {
            Some(message) => inbox.deliver(message),
            None => return MALFORMED.into(),
        }
    }
}
