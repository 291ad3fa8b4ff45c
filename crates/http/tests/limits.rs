//! Each limit, and the stop, over real sockets.

use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::routing::post;
use oarlock_http::{Connections, Limits, Server, read_body};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout};

const SHORT: Duration = Duration::from_millis(200);
const LONG: Duration = Duration::from_secs(600);
const PATIENCE: Duration = Duration::from_secs(30);
const LIMITS: Limits = Limits {
    connections: 2,
    buffer_bytes: 8 << 10,
    header_deadline: LONG,
    request_deadline: LONG,
    keeps_alive: true,
};

struct Served {
    address: SocketAddr,
    stop: oneshot::Sender<()>,
    task: JoinHandle<Connections>,
}

/// Answers with what came of reading a body of up to 4 bytes.
async fn serve(limits: Limits, body_deadline: Duration) -> Served {
    let echo = move |mut body: Body| async move {
        let read = read_body(&mut body, 4, Instant::now() + body_deadline, |_| true).await;
        format!("{:?}", read.map(Vec::from))
    };
    let server = Server::new(Router::new().route("/", post(echo)), limits);
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, (stop, stopped)) = (listener.local_addr().unwrap(), oneshot::channel());
    Served {
        address,
        stop,
        task: tokio::spawn(async move { server.serve(listener, stopped).await }),
    }
}

impl Served {
    async fn send(&self, text: &str) -> TcpStream {
        let mut stream = TcpStream::connect(self.address).await.unwrap();
        stream.write_all(text.as_bytes()).await.unwrap();
        stream
    }

    /// Returns once the route waits for the body's one byte.
    async fn begin(&self) -> TcpStream {
        let head = "POST / HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 1\r\n\r\n";
        let mut stream = self.send(head).await;
        stream.read_exact(&mut [0; "HTTP/1.1 100 Continue\r\n\r\n".len()]).await.unwrap();
        stream
    }
}

/// All that comes before the server closes or resets the connection.
async fn rest(mut stream: TcpStream) -> String {
    let mut bytes = Vec::new();
    timeout(PATIENCE, stream.read_to_end(&mut bytes)).await.expect("it stayed open").ok();
    String::from_utf8(bytes).unwrap()
}

#[tokio::test]
async fn a_connection_beyond_the_limit_is_closed() {
    let served = serve(LIMITS, LONG).await;
    let _held = [served.begin().await, served.begin().await];
    assert_eq!(rest(served.send("").await).await, "");
}

#[tokio::test]
async fn a_silent_client_is_dropped() {
    let served = serve(Limits { header_deadline: SHORT, ..LIMITS }, LONG).await;
    assert_eq!(rest(served.send("POST / HT").await).await, "");
    let served = serve(Limits { request_deadline: SHORT, ..LIMITS }, LONG).await;
    assert_eq!(rest(served.send("POST / HTTP/1.1\r\nContent-Length: 1\r\n\r\n").await).await, "");
}

#[tokio::test]
async fn headers_and_bodies_are_bounded() {
    let served = serve(Limits { connections: 8, keeps_alive: false, ..LIMITS }, SHORT).await;
    for (request, expected) in [
        ("Content-Length: 2\r\n\r\nab", "Ok([97, 98])"),
        ("Content-Length: 2\r\n\r\na", "Err(TooSlow)"),
        ("Content-Length: 5\r\n\r\n", "Err(TooLarge)"),
        ("Transfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n2\r\nde\r\n0\r\n\r\n", "Err(TooLarge)"),
        (&format!("Long: {}", "x".repeat(8 << 10)), " 431 "),
    ] {
        let answer = rest(served.send(&format!("POST / HTTP/1.1\r\n{request}")).await).await;
        assert!(answer.contains(expected), "{answer}");
    }
}

#[tokio::test]
async fn a_stop_frees_the_port_and_answers_what_was_begun() {
    let served = serve(LIMITS, LONG).await;
    let (idle, mut begun) = (served.send("").await, served.begin().await);
    drop(served.stop);
    let drained = tokio::spawn(served.task.await.unwrap().drain(PATIENCE));
    assert!(TcpStream::connect(served.address).await.is_err());
    assert_eq!(rest(idle).await, "");
    begun.write_all(b"a").await.unwrap();
    assert!(rest(begun).await.ends_with("Ok([97])"));
    assert!(drained.await.unwrap());
}

#[tokio::test]
async fn a_stop_does_not_wait_for_ever() {
    let served = serve(LIMITS, LONG).await;
    let stalled = served.begin().await;
    drop(served.stop);
    assert!(!served.task.await.unwrap().drain(SHORT).await);
    assert_eq!(rest(stalled).await, "");
}
