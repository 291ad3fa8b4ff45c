//! Stands before the S3 server, and spoils the requests that a test chooses.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use parking_lot::Mutex;

pub enum Fate {
    Passes,
    /// With this status and no body, from the proxy itself.
    Answered(&'static str),
    Stalls,
    /// The server carries it out, and the connection breaks before its answer.
    LosesItsAnswer,
}

/// `choose` sees the start of each request. Gives the endpoint.
pub fn start(server: &str, choose: impl FnMut(&str) -> Fate + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    let (server, choose) = (server.replace("http://", ""), Arc::new(Mutex::new(choose)));
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let (server, choose) = (server.clone(), choose.clone());
            thread::spawn(move || relay(client, &server, |request| choose.lock()(request)));
        }
    });
    endpoint
}

fn relay(mut client: TcpStream, server: &str, choose: impl Fn(&str) -> Fate) -> io::Result<()> {
    let (mut server, is_lost) = (TcpStream::connect(server)?, Arc::new(AtomicBool::new(false)));
    let (mut from, mut to, loses) = (server.try_clone()?, client.try_clone()?, is_lost.clone());
    [&client, &server].into_iter().try_for_each(|end| end.set_nodelay(true))?;
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(len @ 1..) = from.read(&mut buffer)
            && !loses.load(SeqCst)
            && to.write_all(&buffer[..len]).is_ok()
        {}
        to.shutdown(Shutdown::Both)
    });
    let (mut buffer, mut is_dropped) = (vec![0; 1 << 16], false);
    while let Ok(len @ 1..) = client.read(&mut buffer) {
        let text = String::from_utf8_lossy(&buffer[..len.min(2000)]);
        let is_request = text.lines().next().is_some_and(|line| line.ends_with(" HTTP/1.1"));
        match if is_request { choose(&text) } else { Fate::Passes } {
            Fate::Passes => {}
            Fate::Answered(status) => {
                let headers = "content-length: 0\r\netag: \"1\"\r\nconnection: close";
                write!(client, "HTTP/1.1 {status}\r\n{headers}\r\n\r\n")?;
                is_dropped = true;
            }
            Fate::Stalls => is_dropped = true,
            Fate::LosesItsAnswer => is_lost.store(true, SeqCst),
        }
        if !is_dropped {
            server.write_all(&buffer[..len])?;
        }
    }
    server.shutdown(Shutdown::Both)
}
