//! Takes frames from a socket as far as they have come, and never waits.

use std::os::unix::net::UnixStream;

use rustix::buffer::spare_capacity;
use rustix::io::Errno;

use super::pieces::{END, PING, Pieces};
use crate::frames::{CLOSED, CUT, MALFORMED, MAX_FRAME_BYTES};
use crate::proto::Frame;

/// A frame, with the lengths and padding of its pieces.
const MAX_BODY_BYTES: usize = 2 * MAX_FRAME_BYTES;
const LENGTH_BYTES: usize = size_of::<u32>();

#[derive(Default)]
pub(super) struct Reader {
    /// What has come of a frame's body, and then of the next one's length.
    bytes: Vec<u8>,
    /// Of that body, or 0 between frames.
    len: usize,
    /// Whether the last read came short, so that another would find nothing.
    is_drained: bool,
    /// Whether any bytes have come, and the longest body, since the owner last cleared these.
    pub has_heard: bool,
    pub longest: usize,
}

impl Reader {
    /// `None` if the next has not all come. The error is why there are no more.
    pub fn next(&mut self, stream: &UnixStream) -> Result<Option<Frame>, &'static str> {
        loop {
            if self.len > 0 && self.bytes.len() >= self.len {
                let rest = self.bytes.split_off(std::mem::take(&mut self.len));
                let body = std::mem::replace(&mut self.bytes, rest);
                return Pieces::decode(body.into()).map(Some).ok_or(MALFORMED);
            }
            if self.len == 0
                && let Some(&length) = self.bytes.first_chunk()
            {
                self.len = match u32::from_le_bytes(length) {
                    PING => 0,
                    END => return Err(CLOSED),
                    len if len as usize > MAX_BODY_BYTES => return Err(MALFORMED),
                    len => len as usize,
                };
                self.longest = self.longest.max(self.len);
                self.bytes = self.bytes.split_off(LENGTH_BYTES);
            } else if std::mem::take(&mut self.is_drained) || !self.read(stream)? {
                return Ok(None);
            }
        }
    }

    /// Makes the next call look at the socket, whatever the last found.
    pub fn expect_more(&mut self) {
        self.is_drained = false;
    }

    /// Gives whether to go on.
    fn read(&mut self, stream: &UnixStream) -> Result<bool, &'static str> {
        self.bytes.reserve_exact(self.len + LENGTH_BYTES - self.bytes.len());
        match rustix::io::read(stream, spare_capacity(&mut self.bytes)) {
            Ok(1..) => {
                self.has_heard = true;
                self.is_drained = self.bytes.len() < self.bytes.capacity();
                Ok(true)
            }
            Err(Errno::INTR) => Ok(true),
            Err(Errno::AGAIN) => Ok(false),
            _ => Err(CUT),
        }
    }
}
