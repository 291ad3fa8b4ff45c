//! Runs a [`DirectNode`] for real, on one thread.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::{self, JoinHandle};

use oarlock_status::{Figure, Source, Status};
use oarlock_wire::proto::Welcome;
use oarlock_wire::{Acceptor, DIRECT_PROGRAM, Failure, Inbox, Message, Outbox};
use parking_lot::Mutex;

use super::{DirectConfig, DirectNode};
use crate::intake::{Backlog, Intake, intake};

/// Serves until it is dropped.
pub struct DirectServer {
    queue: Arc<Queue>,
    thread: Option<JoinHandle<()>>,
}

struct Queue {
    inputs: Intake<(u64, Input)>,
    next_link: AtomicU64,
    figures: Mutex<Vec<Figure>>,
}

enum Input {
    Accepted(Box<dyn Outbox>),
    Message(Box<Message>),
    Closed,
    Stop,
}

struct Port(Arc<Queue>);

struct LinkInbox(Arc<Queue>, u64);

impl DirectServer {
    pub fn start(config: DirectConfig) -> Result<Self, Failure> {
        let (inputs, receiver) = intake();
        let queue =
            Arc::new(Queue { inputs, next_link: AtomicU64::new(0), figures: Mutex::default() });
        let own = queue.clone();
        let thread =
            thread::Builder::new().name("server".into()).spawn(move || own.work(config, receiver));
        Ok(Self { queue, thread: Some(thread.map_err(Failure::other)?) })
    }

    pub fn source(&self) -> Arc<dyn Source> {
        self.queue.clone()
    }

    pub fn acceptor(&self) -> Arc<dyn Acceptor> {
        Arc::new(Port(self.queue.clone()))
    }
}

impl Drop for DirectServer {
    fn drop(&mut self) {
        self.queue.post(0, Input::Stop);
        // A panic has already been reported, and its clients have lost their links.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

impl Queue {
    fn post(&self, link: u64, input: Input) {
        self.inputs.post((link, input));
    }

    fn work(&self, config: DirectConfig, inputs: Backlog<(u64, Input)>) {
        let welcome = Welcome { incarnation: config.incarnation, ..Welcome::default() };
        let mut node = DirectNode::new(config);
        // Each link with its client, once that has said hello.
        let mut links = HashMap::<u64, (Box<dyn Outbox>, Option<u64>)>::new();
        while let Some((link, input)) = inputs.next() {
            let message = match input {
                Input::Stop => return,
                Input::Message(message) => *message,
                Input::Accepted(outbox) => {
                    links.insert(link, (outbox, None));
                    continue;
                }
                Input::Closed => {
                    links.remove(&link);
                    continue;
                }
            };
            match (links.get_mut(&link), message) {
                (None, _) => {}
                (Some((outbox, client)), Message::Hello(hello))
                    if hello.check(DIRECT_PROGRAM, "").is_ok() =>
                {
                    *client = Some(hello.incarnation);
                    outbox.send(Message::Welcome(welcome.clone()));
                }
                (Some((_, Some(_))), Message::Ask(ask)) => {
                    for (client, answer) in node.ask(*ask) {
                        // A client's old link may not have timed out yet.
                        let newest = links
                            .iter()
                            .filter(|(_, held)| held.1 == Some(client))
                            .max_by_key(|(link, _)| **link);
                        if let Some((_, (outbox, _))) = newest {
                            outbox.send(Message::Answer(answer));
                        }
                    }
                    *self.figures.lock() = node.figures();
                }
                (Some((outbox, _)), _) => {
                    let why = format!(
                        "this server is for the direct clients of Oarlock {}",
                        oarlock_wire::RELEASE
                    );
                    outbox.send(Message::Failure(Failure::usage(why)));
                    links.remove(&link);
                }
            }
        }
    }
}

impl Source for Queue {
    fn process(&self) -> (&'static str, usize) {
        ("table-server", 0)
    }

    fn figures(&self) -> Vec<Figure> {
        self.figures.lock().clone()
    }

    fn status(&self) -> Option<Status> {
        None
    }
}

impl Acceptor for Port {
    fn accept(&self, outbox: Box<dyn Outbox>) -> Box<dyn Inbox> {
        let link = self.0.next_link.fetch_add(1, Relaxed);
        self.0.post(link, Input::Accepted(outbox));
        Box::new(LinkInbox(self.0.clone(), link))
    }
}

impl Inbox for LinkInbox {
    fn deliver(&self, message: Message) {
        self.0.post(self.1, Input::Message(message.into()));
    }

    fn closed(&self, _: &str) {
        self.0.post(self.1, Input::Closed);
    }

    fn is_full(&self) -> bool {
        self.0.inputs.is_full()
    }
}
