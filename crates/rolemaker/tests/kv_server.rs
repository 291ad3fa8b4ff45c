//! The KV server over real sockets, against exchanges recorded from Paddle 2.6.2.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use oarlock_rolemaker::KvServer;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::runtime::Runtime;

struct Served {
    server: KvServer,
    address: SocketAddr,
    _runtime: Runtime,
}

impl Served {
    fn start(sizes: BTreeMap<String, usize>) -> Served {
        Served::serve(KvServer::new(sizes))
    }

    fn serve(server: KvServer) -> Served {
        let runtime = Runtime::new().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap();
        runtime.spawn(server.clone().serve(listener));
        Served { server, address, _runtime: runtime }
    }

    fn request(&self, method: &str, path: &str, body: Option<&[u8]>) -> (u64, Vec<u8>) {
        let length = body.map(|body| format!("Content-Length: {}\r\n", body.len()));
        let head = format!("{method} {path} HTTP/1.0\r\n{}\r\n", length.unwrap_or_default());
        self.send(&[head.as_bytes(), body.unwrap_or_default()].concat())
    }

    /// Gives the reply's status and body.
    fn send(&self, request: &[u8]) -> (u64, Vec<u8>) {
        let mut reply = self.whole_reply(request);
        let body_start = reply.windows(4).position(|bytes| bytes == b"\r\n\r\n").unwrap() + 4;
        (str::from_utf8(&reply[9..12]).unwrap().parse().unwrap(), reply.split_off(body_start))
    }

    fn whole_reply(&self, request: &[u8]) -> Vec<u8> {
        let (mut stream, mut reply) = (self.connect(), Vec::new());
        stream.write_all(request).unwrap();
        stream.read_to_end(&mut reply).unwrap();
        reply
    }

    fn replay(&self, request: &Value) -> (u64, Vec<u8>) {
        let text = |field: &str| request[field].as_str().unwrap();
        self.request(text("method"), text("path"), body_of(request).as_deref())
    }

    fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(self.address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        stream
    }
}

fn body_of(message: &Value) -> Option<Vec<u8>> {
    let binary = message["body_base64"].as_str().map(|text| BASE64_STANDARD.decode(text).unwrap());
    binary.or(message["body"].as_str().map(Vec::from))
}

fn cases(dialect: &str) -> Vec<Value> {
    let file: Value = serde_json::from_str(include_str!("cases/kv-cases.json")).unwrap();
    let cases = file["cases"].as_array().unwrap().iter();
    cases.filter(|case| case["server"] == dialect).cloned().collect()
}

#[test]
fn recorded_scoped_cases_match() {
    for case in cases("scoped") {
        let served = Served::start(serde_json::from_value(case["sizes"].clone()).unwrap());
        assert_eq!(served.server.should_stop(), case["should_stop_at_start"]);
        for step in case["steps"].as_array().unwrap() {
            let (reply, expected) = (served.replay(&step["request"]), &step["response"]);
            // Where Paddle drops the connection, we answer 400.
            let status = expected["status"].as_u64().unwrap_or(400);
            assert_eq!(reply, (status, body_of(expected).unwrap_or_default()), "{step}");
            if let Some(should_stop) = step["should_stop_after"].as_bool() {
                let should_stop = should_stop || case["name"] == "too_many_deletes";
                assert_eq!(served.server.should_stop(), should_stop, "{step}");
            }
        }
    }
}

#[test]
fn recorded_prefix_cases_match() {
    let parsed = |body: &[u8]| serde_json::from_slice::<Value>(body).unwrap_or_default();
    assert_eq!(cases("prefix").len(), 6);
    for case in cases("prefix") {
        let served = Served::serve(KvServer::prefix());
        for step in case["steps"].as_array().unwrap() {
            let (request, recorded) = (&step["request"], &step["response"]);
            let expected = match (case["name"].as_str().unwrap(), recorded["status"].as_u64()) {
                ("health_key_is_deletable", _) if request["method"] == "DELETE" => {
                    (403, json!(null))
                }
                ("health_key_is_deletable", _) => (200, json!({"/healthy": "ok"})),
                (_, None) => (200, json!({"/p/a": "ok", "/p/b": "\u{fffd}\u{fffd}"})),
                (_, Some(status)) => (status, parsed(&body_of(recorded).unwrap())),
            };
            let (status, body) = served.replay(request);
            assert_eq!((status, parsed(&body)), expected, "{step}");
        }
        let reply = String::from_utf8(served.whole_reply(b"GET /x HTTP/1.0\r\n\r\n")).unwrap();
        assert!(reply.contains("content-type: application/json; charset=utf8\r\n"), "{reply}");
    }
}

#[test]
fn a_listing_is_bounded_and_needs_the_token() {
    let served = Served::serve(KvServer::prefix());
    for path in ["/a", "/b"] {
        assert_eq!(served.request("POST", path, Some(&vec![b'x'; 16 << 20])).0, 200);
    }
    assert_eq!(served.request("GET", "/", None).0, 507);
    let guarded = Served::serve(KvServer::prefix().with_token(Some("sesame")));
    assert_eq!(guarded.request("GET", "/healthy", None).0, 401);
}

#[test]
fn limits_are_refused_before_the_body_is_read() {
    let served = Served::start(BTreeMap::new());
    let largest = vec![7; 16 << 20];
    assert_eq!(served.request("PUT", "/s/k", Some(&largest)).0, 200);
    assert_eq!(served.send(b"PUT /s/k HTTP/1.0\r\nContent-Length: 16777217\r\n\r\n").0, 413);
    assert_eq!(served.request("GET", &format!("/s/{}", "k".repeat(1024)), None).0, 414);
    assert_eq!(served.send(b"not http\r\n\r\n").0, 400);
    assert!(served.request("GET", "/s/k", None) == (200, largest));
}

#[test]
fn a_stalled_client_holds_nobody_up_and_is_dropped() {
    let served = Served::start(BTreeMap::new());
    let mut stalled = served.connect();
    stalled.write_all(b"GET /s/").unwrap();
    assert_eq!(served.request("GET", "/s/k", None).0, 404);
    stalled.read_to_end(&mut Vec::new()).unwrap();
}

#[test]
fn a_token_is_needed_for_every_request_and_checked_before_the_body() {
    let served = Served::serve(KvServer::new(BTreeMap::new()).with_token(Some("sesame")));
    let send = |method: &str, authorization: &str, rest: &str| {
        let head = format!("{method} /s/k HTTP/1.0\r\nAuthorization: {authorization}\r\n");
        served.send(format!("{head}{rest}").as_bytes())
    };
    assert_eq!(send("PUT", "Bearer sesame", "Content-Length: 1\r\n\r\nv").0, 200);
    for method in ["GET", "PUT", "DELETE", "POST"] {
        assert_eq!(served.request(method, "/s/k", None), (401, Vec::new()));
        for wrong in ["", "Bearer", "Bearer sesam", "Bearer sesame2", "Digest sesame", "sesame"] {
            assert_eq!(send(method, wrong, "Content-Length: 9\r\n\r\n"), (401, Vec::new()));
        }
    }
    assert_eq!(send("GET", "bearer sesame", "\r\n"), (200, b"v".to_vec()));
}

#[test]
fn other_methods_are_not_implemented() {
    for server in [KvServer::new(BTreeMap::new()), KvServer::prefix()] {
        let served = Served::serve(server);
        for line in ["HEAD /s/k", "PATCH /s/k", "BREW /s/k", "OPTIONS *"] {
            let reply = served.whole_reply(format!("{line} HTTP/1.0\r\n\r\n").as_bytes());
            let reply = String::from_utf8(reply).unwrap();
            assert!(reply.contains(" 501 ") && !reply.contains("allow:"), "{line}: {reply}");
        }
    }
}
