//! Reads a request's body, within a size and a time.

use axum::body::{Body, Bytes, HttpBody};
use http_body_util::BodyExt;
use tokio::time::{Instant, timeout_at};

#[derive(Debug)]
pub enum BodyError {
    TooLarge,
    TooSlow,
    /// The caller had no memory to reserve.
    NoRoom,
    Broken(axum::Error),
}

/// Calls `reserve` with the length of each piece as it arrives, so a claimed length holds no memory.
/// One that claims more than `max_bytes` is refused unread.
pub async fn read_body(
    body: &mut Body,
    max_bytes: usize,
    deadline: Instant,
    mut reserve: impl FnMut(usize) -> bool,
) -> Result<Bytes, BodyError> {
    let mut bytes = Vec::new();
    while body.size_hint().lower().saturating_add(bytes.len() as u64) <= max_bytes as u64 {
        let frame = timeout_at(deadline, body.frame()).await.map_err(|_| BodyError::TooSlow)?;
        let Some(frame) = frame else { return Ok(bytes.into()) };
        let data = frame.map_err(BodyError::Broken)?.into_data().unwrap_or_default();
        if !reserve(data.len()) {
            return Err(BodyError::NoRoom);
        }
        if bytes.is_empty() && data.len() <= max_bytes && body.is_end_stream() {
            return Ok(data);
        }
        bytes.extend_from_slice(&data);
    }
    Err(BodyError::TooLarge)
}
