//! Frames from a gRPC stream, and plain words for how it ended.

use tonic::{Status, Streaming};

use crate::frames::{CLOSED, CUT, Frames, SILENT};
use crate::proto::Frame;

impl Frames for Streaming<Frame> {
    async fn next(&mut self) -> Result<Frame, String> {
        Ok(self.message().await.map_err(|status| describe(&status))?.ok_or(CLOSED)?)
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
