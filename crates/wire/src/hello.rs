//! What every process checks of a peer that greets it.

use std::fmt;

use crate::limits::RELEASE;
use crate::proto::Hello;
use crate::proto::hello::Kind;

impl Hello {
    /// Whether the peer runs this release and `program`. The error calls that one `whose`.
    pub fn check(&self, program: &str, whose: &str) -> Result<(), String> {
        if self.release != RELEASE {
            return Err(format!("it runs Oarlock {:?}, and this process {RELEASE}", self.release));
        }
        let ended = || std::iter::once("the end of the program");
        let mut lines = self.program.lines().chain(ended()).zip(program.lines().chain(ended()));
        let Some((theirs, ours)) = lines.find(|(theirs, ours)| theirs != ours) else {
            return Ok(());
        };
        let (theirs, ours) = (theirs.trim(), ours.trim());
        Err(format!(
            "its program differs from {whose}. It has `{theirs:.200}` where that has `{ours:.200}`; give every process the same job file and --set flags"
        ))
    }
}

/// Names the peer.
impl fmt::Display for Hello {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let role = match self.kind() {
            Kind::Trainer => "trainer",
            Kind::Server | Kind::Primary => "server",
            Kind::Heter => "heter worker",
            Kind::Client => "direct client",
        };
        write!(f, "{role} {}", self.index)
    }
}
