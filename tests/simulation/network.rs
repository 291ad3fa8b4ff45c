//! Links as two queues. Like a TCP stream, one keeps its order and loses messages only by breaking.
//! Unlike one, it may deliver an old message again.

use std::collections::VecDeque;
use std::path::Path;
use std::time::Duration;

use oarlock_pserver::LinkId;
use oarlock_wire::{Message, proto};
use prost::Message as _;
use rand::Rng;

/// Never reused, and larger for a later process.
pub type Pid = u64;

pub const CLIENT: usize = 0;
pub const SERVER: usize = 1;

pub struct Link {
    /// The index of the server that was dialled.
    pub address: usize,
    /// What the dialler calls it.
    pub id: LinkId,
    pub ends: [End; 2],
    pub is_broken: bool,
    /// One attempt in this many delivers.
    pub slowness: u32,
}

#[derive(Default)]
pub struct End {
    /// `None` at the server's end until it has answered.
    pub process: Option<Pid>,
    pub is_closed: bool,
    pub inbox: VecDeque<Message>,
    pub delivered: Vec<Message>,
}

/// A time for which one process's messages do not reach another.
pub struct Blockage {
    pub from: Pid,
    pub to: Pid,
    pub since: Duration,
    pub until: Duration,
}

pub enum Arrival {
    Message(Box<Message>),
    Closed,
    Refused,
}

impl Link {
    pub fn new(client: Pid, id: LinkId, slowness: u32) -> Self {
        Self {
            address: id.server().unwrap(),
            id,
            ends: [End { process: Some(client), ..End::default() }, End::default()],
            is_broken: false,
            slowness,
        }
    }

    pub fn send(&mut self, from: usize, message: Message) {
        if !self.is_broken && !self.ends[from].is_closed {
            self.ends[1 - from].inbox.push_back(message);
        }
    }

    pub fn is_connected(&self) -> bool {
        self.ends[SERVER].process.is_some()
    }

    pub fn is_over(&self) -> bool {
        self.ends[CLIENT].is_closed && (self.ends[SERVER].is_closed || !self.is_connected())
    }

    pub fn touches(&self, process: Pid) -> bool {
        self.is_connected() && self.ends.iter().any(|end| end.process == Some(process))
    }

    /// Loses whatever is on its way. Each end finds out in its own time.
    pub fn reset(&mut self) {
        self.is_broken = true;
        self.ends.iter_mut().for_each(|end| end.inbox.clear());
    }

    /// With `remembers`, the message may be delivered again.
    pub fn receive(&mut self, at: usize, remembers: bool) -> Option<Arrival> {
        let has_ended = self.is_broken || self.ends[1 - at].is_closed;
        let end = Some(&mut self.ends[at]).filter(|end| !end.is_closed)?;
        if let Some(message) = end.inbox.pop_front() {
            end.delivered.extend(remembers.then(|| message.clone()));
            return Some(Arrival::Message(message.into()));
        }
        end.is_closed = has_ended;
        has_ended.then_some(Arrival::Closed)
    }
}

/// Another message that still decodes. Ids and sizes come early, so early bytes are hit most.
///
/// Folders stay under `output`, since servers really write to them.
pub fn garble(message: Message, output: &Path, random: &mut impl Rng) -> Message {
    let inside = format!("folder: \"{}/", output.display());
    let folders = |message: &Message| format!("{message:?}").matches(&inside).count();
    let named = folders(&message);
    let bytes = proto::Message { body: Some(message) }.encode_to_vec();
    let attempt = || {
        let (mut bytes, at) = (bytes.clone(), random.random::<f64>().powi(2) * bytes.len() as f64);
        bytes[at as usize] =
            if random.random() { random.random() } else { random.random_range(0..9) };
        proto::Message::decode(&bytes[..]).ok()?.body
    };
    std::iter::repeat_with(attempt)
        .flatten()
        .find(|garbled| named == 0 || folders(garbled) == named)
        .unwrap()
}
