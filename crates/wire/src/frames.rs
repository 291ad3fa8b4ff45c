//! Cuts messages into frames on one side of a stream, and joins them on the other.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use prost::Message as _;
use tokio::sync::{Notify, mpsc};
use tonic::{Status, Streaming};

use crate::proto::frame::Content;
use crate::proto::{self, Frame};
use crate::{Inbox, MAX_IN_FLIGHT, MAX_LANES, MAX_MESSAGE_BYTES, Message, Outbox};

const PIECE_BYTES: usize = 4 << 20;
/// gRPC's own limit: a piece and its framing.
pub(super) const MAX_FRAME_BYTES: usize = PIECE_BYTES + 64;
/// More than an honest peer can have outstanding, since each lane's batches are bounded.
const QUEUE_FRAMES: usize = 2 * MAX_LANES as usize * MAX_IN_FLIGHT;

pub(super) struct StreamOutbox {
    frames: mpsc::Sender<Frame>,
    has_overflowed: Cell<bool>,
    ended: Arc<Notify>,
}

/// The network's side of a [`StreamOutbox`].
pub(super) struct Outgoing {
    pub frames: mpsc::Receiver<Frame>,
    /// Notified when the outbox is dropped or overflows.
    pub ended: Arc<Notify>,
}

pub(super) fn outbox() -> (StreamOutbox, Outgoing) {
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
pub(super) async fn receive(mut frames: Streaming<Frame>, inbox: &dyn Inbox) -> String {
    let mut pieces = Vec::new();
    loop {
        while inbox.is_full() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        let content = match frames.message().await {
            Ok(Some(frame)) => frame.content,
            Ok(None) => return "it closed the link".into(),
            Err(status) => return describe(&status),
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
            None => return "it sent a malformed message".into(),
        }
    }
}

pub(super) const SILENT: &str = "it was silent for cluster.timeout_seconds";

/// The innermost cause, which is the one that says what happened, in plain words.
pub(super) fn describe(status: &Status) -> String {
    let causes = std::iter::successors(std::error::Error::source(status), |error| error.source());
    let text = causes.last().map_or_else(|| status.message().to_owned(), ToString::to_string);
    let mentions = |words: &[&str]| words.iter().any(|word| text.contains(word));
    // hyper's server gives up on an unanswered ping by shutting its own connection down.
    if mentions(&["timed out", "connection error sent by user"]) {
        SILENT.into()
    } else if mentions(&["broken pipe", "close_notify", "reset by peer", "connection closed"]) {
        "its connection was cut".into()
    } else {
        text
    }
}
