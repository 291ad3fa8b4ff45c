use std::io::{Read, Write};
use std::net::TcpStream;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};

use crate::support::{Sandbox, await_that, cluster, with};

const TOKEN: &str = "a-secret-for-this-test";

/// Whatever comes back before the server hangs up.
fn exchange(endpoint: &str, request: &[u8]) -> String {
    let (mut stream, mut reply) = (TcpStream::connect(endpoint).unwrap(), Vec::new());
    stream.write_all(request).and_then(|()| stream.read_to_end(&mut reply)).ok();
    String::from_utf8_lossy(&reply).into_owned()
}

#[test]
fn every_request_needs_the_token_and_junk_harms_nothing() {
    let (sandbox, vars) = (Sandbox::new(&[100]), cluster(1, 1));
    let endpoint = &vars[0]["PADDLE_PSERVERS_IP_PORT_LIST"];
    let server = sandbox.start_member(&with(&vars[0], "OARLOCK_TOKEN", TOKEN), "");
    await_that("the server to listen", || TcpStream::connect(endpoint).is_ok());
    assert!(exchange(endpoint, b"GET /a/b HTTP/1.0\r\n\r\n").contains(" 401 "));
    assert!(
        exchange(
            endpoint,
            format!("GET /a/b HTTP/1.0\r\nAuthorization: Bearer {TOKEN}\r\n\r\n").as_bytes()
        )
        .contains(" 404 ")
    );
    exchange(endpoint, &[b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", &[0xff; 1000][..]].concat());
    for wrong in ["", "another"] {
        sandbox
            .start_member(&with(&vars[1], "OARLOCK_TOKEN", wrong), "")
            .wait()
            .exits(2, "OARLOCK_TOKEN");
    }
    let trainer =
        sandbox.start_member(&with(&vars[1], "OARLOCK_TOKEN", TOKEN), "").wait().succeeds();
    assert!(
        ![trainer.stderr, server.wait().succeeds().stderr, sandbox.read("out/job.toml")]
            .concat()
            .contains(TOKEN)
    );
}

/// Writes an authority and a certificate from it, and gives the setting that uses them.
fn certificates(sandbox: &Sandbox, folder: &str, trusted: &str) -> String {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let (authority, key) = (
        CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap(),
        KeyPair::generate().unwrap(),
    );
    let certificate =
        CertificateParams::new(["127.0.0.1".into()]).unwrap().signed_by(&key, &authority).unwrap();
    for (name, text) in
        [("ca", authority.pem()), ("cert", certificate.pem()), ("key", key.serialize_pem())]
    {
        sandbox.write(&format!("{folder}/{name}"), text);
    }
    format!(
        "cluster.tls={{authority='{trusted}/ca',certificate='{folder}/cert',key='{folder}/key'}}"
    )
}

#[test]
fn mutual_tls_admits_only_the_authoritys_certificates() {
    let (sandbox, vars) = (Sandbox::new(&[100]), cluster(2, 1));
    let (ours, stranger) =
        (certificates(&sandbox, "ours", "ours"), certificates(&sandbox, "other", "ours"));
    let servers = [0, 1].map(|server| sandbox.start_member(&vars[server], &ours));
    sandbox.start_member(&vars[2], &stranger).wait().exits(2, "TLS");
    sandbox.start_member(&vars[2], "").wait().exits(2, "cluster.tls");
    sandbox.start_member(&vars[2], &ours).wait().succeeds();
    servers.into_iter().for_each(|server| drop(server.wait().succeeds()));
    assert_eq!(sandbox.digest("out"), sandbox.undisturbed_digest(""));
}

#[test]
fn a_trainer_with_tls_is_told_that_the_server_has_none() {
    let (sandbox, vars) = (Sandbox::new(&[100]), cluster(1, 1));
    let _server = sandbox.start_member(&vars[0], "");
    let settings = certificates(&sandbox, "ours", "ours");
    sandbox.start_member(&vars[1], &settings).wait().exits(2, "cluster.tls");
}

#[test]
#[cfg(target_os = "linux")]
fn a_server_listens_only_on_its_advertised_address_or_where_it_is_told() {
    let (sandbox, vars) = (Sandbox::new(&[100]), cluster(1, 1));
    let answers =
        |host: &str| TcpStream::connect(format!("{host}:{}", vars[0]["PADDLE_PORT"])).is_ok();
    for (settings, own, other) in
        [("", "127.0.0.1", "127.0.0.2"), ("cluster.bind=127.0.0.2", "127.0.0.2", "127.0.0.1")]
    {
        let _server = sandbox.start_member(&vars[0], settings);
        await_that("the server to listen", || answers(own));
        assert!(!answers(other));
    }
}
