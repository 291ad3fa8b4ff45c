//! Frames from a gRPC stream, and plain words for how it ended.

use tonic::{Status, Streaming};

use crate::Inbox;
use crate::frames::{CLOSED, CUT, Joiner, SILENT, WHILE_FULL};
use crate::proto::Frame;

/// Delivers messages until the stream ends, and returns why it did.
pub(super) async fn receive(mut frames: Streaming<Frame>, inbox: &dyn Inbox) -> String {
    let mut joiner = Joiner::default();
    loop {
        while inbox.is_full() {
            tokio::time::sleep(WHILE_FULL).await;
        }
        let frame = frames.message().await.map_err(|status| describe(&status));
        match frame.and_then(|frame| joiner.add(frame.ok_or(CLOSED)?)) {
            Ok(message) => message.into_iter().for_each(|message| inbox.deliver(message)),
            Err(reason) => return reason,
        }
    }
}

/// The innermost cause, which is the one that says what happened, in plain words.
pub(super) fn describe(status: &Status) -> String {
    let causes = std::iter::successors(std::error::Error::source(status), |error| error.source());
    let text = causes.last().map_or_else(|| status.message().to_owned(), ToString::to_string);
    let mentions = |words: &[&str]| words.iter().any(|word| text.contains(word));
    // hyper's server gives up on an unanswered ping by shutting its own connection down.
    if mentions(&["timed out", "connection error sent by user"]) {
        SILENT.into()
    } else if mentions(&["broken pipe", "close_notify", "reset by peer", "connection closed"]) {
        CUT.into()
    } else {
        text
    }
}
