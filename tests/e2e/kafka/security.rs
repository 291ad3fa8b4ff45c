//! TLS and SASL, which the mock cluster lacks, through a proxy that adds them to each broker.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::{Broker, TO_END};
use crate::support::Sandbox;

const METADATA: u8 = 3;
const FIND_COORDINATOR: u8 = 10;
const SASL_HANDSHAKE: u8 = 17;
const API_VERSIONS: u8 = 18;
const SASL_AUTHENTICATE: u8 = 36;
const AUTHENTICATION_FAILED: u8 = 58;

fn read_frame(stream: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut len = [0; 4];
    stream.read_exact(&mut len)?;
    let mut frame = vec![0; u32::from_be_bytes(len) as usize];
    stream.read_exact(&mut frame).map(|()| frame)
}

fn write_frame(stream: &mut impl Write, frame: &[u8]) -> io::Result<()> {
    stream.write_all(&[&(frame.len() as u32).to_be_bytes(), frame].concat())
}

/// `ports` are those of each broker, and of its proxy.
fn relay(mut client: impl Read + Write, port: u16, ports: &[[u16; 2]]) -> io::Result<()> {
    let (mut broker, mut is_admitted) = (TcpStream::connect(("127.0.0.1", port))?, false);
    loop {
        let request = read_frame(&mut client)?;
        let (api, version, id) = (request[1], request[3], &request[4..8]);
        let mut answer = match api {
            SASL_HANDSHAKE => [id, &[0, 0, 0, 0, 0, 1, 0, 5], b"PLAIN"].concat(),
            SASL_AUTHENTICATE => {
                is_admitted = request.ends_with(b"\0trainer\0right");
                [id, &[0, if is_admitted { 0 } else { AUTHENTICATION_FAILED }, 0, 0, 0, 0, 0, 0]]
                    .concat()
            }
            _ if !is_admitted && api != API_VERSIONS => return Ok(()),
            _ => write_frame(&mut broker, &request).and_then(|()| read_frame(&mut broker))?,
        };
        if api == API_VERSIONS && answer[4..6] == [0, 0] {
            // From version 3 on, a count is one byte and an entry ends in another.
            let (count, len) = if version >= 3 { (6, 7) } else { (9, 6) };
            let added = [[0, SASL_HANDSHAKE, 0, 0, 0, 1, 0], [0, SASL_AUTHENTICATE, 0, 0, 0, 0, 0]];
            answer[count] += 2;
            answer.splice(count + 1..count + 1, added.iter().flat_map(|it| &it[..len]).copied());
        }
        for &[own, proxy] in ports.iter().filter(|_| [METADATA, FIND_COORDINATOR].contains(&api)) {
            let [own, proxy] =
                [own, proxy].map(|it| [&b"127.0.0.1\0\0"[..], &it.to_be_bytes()].concat());
            while let Some(at) = answer.windows(own.len()).position(|it| it == own) {
                answer[at..][..own.len()].copy_from_slice(&proxy);
            }
        }
        write_frame(&mut client, &answer)?;
    }
}

/// Gives one proxy's port, and the certificate that they show.
fn guard(broker: &Broker) -> (u16, String) {
    let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = PrivatePkcs8KeyDer::from(own.signing_key.serialize_der()).into();
    #[allow(deprecated, reason = "it lacks only post-quantum algorithms")]
    let config =
        ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = Arc::new(config.with_single_cert(vec![own.cert.der().clone()], key).unwrap());
    let (mut ports, mut listeners) = (Vec::new(), Vec::new());
    for address in broker.cluster.bootstrap_servers().split(',') {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        ports.push([
            address.split_once(':').unwrap().1.parse().unwrap(),
            listener.local_addr().unwrap().port(),
        ]);
        listeners.push(listener);
    }
    for (listener, [port, _]) in listeners.into_iter().zip(ports.clone()) {
        let (config, ports) = (config.clone(), ports.clone());
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let (tls, ports) = (ServerConnection::new(config.clone()).unwrap(), ports.clone());
                std::thread::spawn(move || relay(StreamOwned::new(tls, socket), port, &ports));
            }
        });
    }
    (ports[0][1], own.cert.pem())
}

#[test]
fn a_topic_is_read_over_tls_with_the_right_password_and_certificate() {
    let (sandbox, broker) = (Sandbox::new(&[300]), Broker::new(3));
    broker.send(0, sandbox.read("part-0").lines());
    let ((port, certificate), (_, other)) = (guard(&broker), guard(&broker));
    let train = |certificate: &str, password: &str| {
        sandbox.write("ca.pem", certificate);
        let settings =
            "security.protocol=sasl_ssl\r\nsasl.mechanism = PLAIN\r\nssl.ca.location=ca.pem";
        sandbox.write(
            "client",
            format!("{settings}\nsasl.username=trainer\nsasl.password={password}"),
        );
        sandbox.train(
            (0, 0),
            &format!(
                "data.train=kafka://127.0.0.1:{port}/clicks online.kafka_config=client {TO_END}"
            ),
        )
    };
    train(&other, "right").exits(2, "certificate verify failed|online.kafka_config");
    train(&certificate, "wrong").exits(2, "SASL authentication error|online.kafka_config");
    assert_eq!(train(&certificate, "right").json()["examples"], 300);
    assert_eq!(broker.committed("oarlock-out"), 300);
}
