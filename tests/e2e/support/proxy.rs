//! Stands between a job's processes and its servers, to break their connections.

use std::io;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;

/// Servers must listen there, on the ports that they advertise on 127.0.0.1.
pub const BEHIND: &str = "127.0.0.2";

#[derive(Default)]
pub struct Proxy(Arc<Mutex<Vec<[TcpStream; 2]>>>);

impl Proxy {
    pub fn listen(&self, port: u16) {
        let (listener, all) = (TcpListener::bind(("127.0.0.1", port)).unwrap(), self.0.clone());
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = TcpStream::connect((BEHIND, port)) else { continue };
                for ends in [[&client, &server], [&server, &client]] {
                    let [mut from, mut to] = ends.map(|end| end.try_clone().unwrap());
                    to.set_nodelay(true).ok();
                    thread::spawn(move || {
                        io::copy(&mut from, &mut to).ok();
                        to.shutdown(Shutdown::Both).ok();
                    });
                }
                all.lock().push([client, server]);
            }
        });
    }

    /// With whatever is on its way. Gives whether there was one.
    pub fn break_oldest(&self) -> bool {
        let mut all = self.0.lock();
        let oldest = (!all.is_empty()).then(|| all.remove(0));
        oldest.iter().flatten().for_each(|end| _ = end.shutdown(Shutdown::Both));
        oldest.is_some()
    }
}
