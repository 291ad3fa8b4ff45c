//! Real links, over a Unix socket and over gRPC.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use oarlock_wire::grpc::{Credentials, GrpcDialer, Listener, serve};
use oarlock_wire::proto::{Exchange, Pull};
use oarlock_wire::{Acceptor, Dialer, Inbox, Mailbox, Message, Outbox, Poller};
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;

const LONG: Duration = Duration::from_secs(60);

struct Echo;

struct EchoInbox(Mutex<Box<dyn Outbox>>);

impl Acceptor for Echo {
    fn accept(&self, outbox: Box<dyn Outbox>) -> Box<dyn Inbox> {
        Box::new(EchoInbox(outbox.into()))
    }
}

impl Inbox for EchoInbox {
    fn deliver(&self, message: Message) {
        self.0.lock().send(message);
    }

    fn closed(&self, _: &str) {}
}

fn credentials(token: &str) -> Credentials {
    Credentials::new(Some(token), None).unwrap()
}

fn listen(runtime: &Runtime) -> (TcpListener, SocketAddr) {
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

fn start_server(runtime: &Runtime) -> SocketAddr {
    let ((tcp, address), _inside) = (listen(runtime), runtime.enter());
    runtime.spawn(serve(Listener::new(tcp, credentials("right")), Arc::new(Echo), None, LONG));
    address
}

/// Another address for the same server, which no Unix socket stands for.
fn start_relay(runtime: &Runtime, server: SocketAddr) -> SocketAddr {
    let (listener, address) = listen(runtime);
    runtime.spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            let mut far = TcpStream::connect(server).await.unwrap();
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut near, &mut far).await });
        }
    });
    address
}

fn dial(
    runtime: &Runtime,
    address: SocketAddr,
    token: &str,
    timeout: Duration,
) -> (Mailbox, Box<dyn Outbox>) {
    let (runtime, endpoints) = (runtime.handle().clone(), vec![address.to_string()]);
    let dialer = GrpcDialer { runtime, endpoints, credentials: credentials(token), timeout };
    let mut mailbox = Mailbox::default();
    let (_, link) = mailbox.dial(&dialer, 0, message(0));
    (mailbox, link)
}

fn message(len: usize) -> Message {
    let keys = vec![Vec::from_iter((0..len).map(|at| (at % 251) as u8)).into()];
    Message::Exchange(Exchange {
        pulls: vec![Pull { keys, ..Pull::default() }],
        ..Exchange::default()
    })
}

fn next(mailbox: &Mailbox) -> Result<Message, String> {
    mailbox.next(Instant::now() + LONG).expect("nothing came").1
}

#[test]
fn messages_of_any_size_arrive_in_order_and_then_the_end() {
    let runtime = Runtime::new().unwrap();
    let server = start_server(&runtime);
    for address in [server, start_relay(&runtime, server)] {
        let (mailbox, link) = dial(&runtime, address, "right", LONG);
        let sent = [1, 1023, 1024, 300_001, 9 << 20, 7].map(message);
        sent.iter().for_each(|message| link.send(message.clone()));
        drop(link);
        for message in [message(0)].into_iter().chain(sent) {
            assert!(next(&mailbox) == Ok(message));
        }
        assert_eq!(next(&mailbox), Err("it closed the link".into()));
    }
}

#[test]
fn a_wrong_token_is_refused_by_name() {
    let runtime = Runtime::new().unwrap();
    let server = start_server(&runtime);
    for address in [server, start_relay(&runtime, server)] {
        let (mailbox, _link) = dial(&runtime, address, "wrong", LONG);
        let Ok(Message::Failure(refusal)) = next(&mailbox) else { panic!("it was let in") };
        assert!(refusal.to_string().contains("OARLOCK_TOKEN"));
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_server_of_this_host_is_reached_by_its_socket_and_its_death_is_noticed() {
    let (runtime, of_server) = (Runtime::new().unwrap(), Runtime::new().unwrap());
    let server = start_server(&of_server);
    let (mailbox, _link) = dial(&runtime, server, "right", LONG);
    assert_eq!(next(&mailbox), Ok(message(0)));
    let sockets = std::fs::read_to_string("/proc/net/unix").unwrap();
    let own = sockets.lines().filter(|line| line.ends_with(&format!("@oarlock/{server}")));
    assert!(own.count() >= 2, "it has only its listener");
    drop(of_server);
    assert!(next(&mailbox).is_err());
}

#[cfg(target_os = "linux")]
#[test]
fn a_frozen_server_of_this_host_is_silent() {
    let runtime = Runtime::new().unwrap();
    let (_listener, address) = listen(&runtime);
    let _inside = runtime.enter();
    let _socket = tokio::net::UnixListener::bind(format!("\0oarlock/{address}")).unwrap();
    let (mailbox, _link) = dial(&runtime, address, "right", Duration::from_millis(500));
    assert_eq!(next(&mailbox), Err("it was silent for cluster.timeout_seconds".into()));
}

/// Notes each message, or the link's end, with the thread that brought it.
struct PolledInbox(Arc<Polled>);

struct Polled {
    poller: Poller,
    mail: Mutex<VecDeque<(Result<Message, String>, ThreadId)>>,
}

impl Inbox for PolledInbox {
    fn deliver(&self, message: Message) {
        self.0.mail.lock().push_back((Ok(message), thread::current().id()));
        self.0.poller.wake();
    }

    fn closed(&self, reason: &str) {
        self.0.mail.lock().push_back((Err(reason.into()), thread::current().id()));
        self.0.poller.wake();
    }

    fn poller(&self) -> Option<&Poller> {
        Some(&self.0.poller)
    }
}

impl Polled {
    fn dial(runtime: &Runtime, address: SocketAddr) -> (Arc<Self>, Box<dyn Outbox>) {
        let own = Arc::new(Self { poller: Poller::new().unwrap(), mail: Mutex::default() });
        let (runtime, endpoints) = (runtime.handle().clone(), vec![address.to_string()]);
        let dialer =
            GrpcDialer { runtime, endpoints, credentials: credentials("right"), timeout: LONG };
        (own.clone(), dialer.dial(0, Box::new(PolledInbox(own))))
    }

    fn next(&self) -> (Result<Message, String>, ThreadId) {
        let deadline = Instant::now() + LONG / 2;
        loop {
            if let Some(mail) = self.mail.lock().pop_front() {
                return mail;
            }
            assert!(Instant::now() < deadline, "nothing came");
            self.poller.poll(LONG / 2);
        }
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_thread_that_polls_reads_its_own_short_messages() {
    let runtime = Runtime::new().unwrap();
    let (polled, link) = Polled::dial(&runtime, start_server(&runtime));
    for len in [0, 5, 40_000] {
        link.send(message(len));
        assert!(polled.next() == (Ok(message(len)), thread::current().id()));
    }
}

#[test]
fn short_and_long_messages_keep_their_order_whichever_thread_moves_them() {
    let runtime = Runtime::new().unwrap();
    let (polled, link) = Polled::dial(&runtime, start_server(&runtime));
    link.send(message(0));
    assert!(polled.next().0 == Ok(message(0)));
    // So many that the socket fills in the middle of a short one.
    let lengths = || (0..400).map(|at| if at % 150 == 149 { 5 << 20 } else { at * 997 % 120_000 });
    lengths().for_each(|len| link.send(message(len)));
    drop(link);
    lengths().for_each(|len| assert!(polled.next().0 == Ok(message(len))));
    assert_eq!(polled.next().0, Err("it closed the link".into()));
}

#[test]
fn a_thread_that_polls_learns_of_its_peers_death() {
    let (runtime, of_server) = (Runtime::new().unwrap(), Runtime::new().unwrap());
    let (polled, link) = Polled::dial(&runtime, start_server(&of_server));
    link.send(message(0));
    assert!(polled.next().0 == Ok(message(0)));
    drop(of_server);
    assert!(polled.next().0.is_err());
}
