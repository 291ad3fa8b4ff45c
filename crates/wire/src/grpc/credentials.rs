//! Who may connect: the job's token and, optionally, mutual TLS.

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::WebPkiClientVerifier;
use subtle::ConstantTimeEq;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};
use tonic::metadata::{AsciiMetadataValue, MetadataMap};

use crate::Failure;

/// The first bytes of two kinds of TLS record.
const TLS_ALERT: u8 = 21;
const TLS_HANDSHAKE: u8 = 22;
/// A server that accepts a certificate says nothing, so silence for this long means yes.
const VERDICT_PATIENCE: Duration = Duration::from_secs(1);

/// Deliberately not `Debug`, so that the token cannot reach a log.
#[derive(Clone, Default)]
pub struct Credentials {
    bearer: Option<AsciiMetadataValue>,
    tls: Option<Tls>,
}

/// One certificate for both directions, and the authority that signed every peer's.
#[derive(Clone)]
pub struct Tls {
    acceptor: TlsAcceptor,
    connector: TlsConnector,
}

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

pub(super) type Connected = (Box<dyn Stream>, SocketAddr);

impl Credentials {
    pub fn new(token: Option<&str>, tls: Option<Tls>) -> Result<Self, Failure> {
        let bearer = |token: &str| {
            let value = format!("Bearer {token}")
                .parse()
                .ok()
                .filter(|_| token.bytes().all(|byte| byte.is_ascii_graphic()));
            value.ok_or_else(|| {
                Failure::usage(
                    "OARLOCK_TOKEN may hold only printable ASCII characters, without spaces",
                )
            })
        };
        Ok(Self { bearer: token.map(bearer).transpose()?, tls })
    }

    /// Whether anyone who can reach the port is let in.
    pub fn is_open(&self) -> bool {
        self.bearer.is_none() && self.tls.is_none()
    }

    pub(super) fn uses_tls(&self) -> bool {
        self.tls.is_some()
    }

    /// Connects to `host:port`, resolving the name afresh. A refused certificate is `InvalidData`.
    pub async fn connect(&self, endpoint: &str) -> io::Result<Box<dyn Stream>> {
        Ok(self.connect_to(endpoint).await?.0)
    }

    /// Also gives the address that it reached.
    pub(super) async fn connect_to(&self, endpoint: &str) -> io::Result<Connected> {
        let stream = TcpStream::connect(endpoint).await?;
        let address = stream.peer_addr()?;
        // Dialling a free local port for long enough can join a socket to itself.
        if stream.local_addr()? == address {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        stream.set_nodelay(true)?;
        let Some(tls) = &self.tls else { return Ok((Box::new(stream), address)) };
        let host =
            endpoint.rsplit_once(':').map_or(endpoint, |(host, _)| host).trim_matches(['[', ']']);
        let name = ServerName::try_from(host.to_owned())
            .map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
        Ok((Box::new(tls.connector.connect(name, stream).await?), address))
    }

    /// After a link failed to open: whether the cause is TLS. The peer hangs up as it refuses, so
    /// the link's own writes may fail before its refusal has been read. This only listens.
    pub(super) async fn mismatch(&self, endpoint: &str) -> Option<&'static str> {
        let mut stream = self.connect(endpoint).await.ok()?;
        if self.tls.is_none() {
            stream.write_all(b"PRI * HTTP/2.0").await.ok()?;
            return (stream.read_u8().await.ok()? == TLS_ALERT)
                .then_some("only the server uses it");
        }
        let answer = tokio::time::timeout(VERDICT_PATIENCE, stream.read_u8()).await.ok()?;
        (answer.err()?.kind() == io::ErrorKind::InvalidData)
            .then_some("the server refused this process's certificate")
    }

    pub async fn accept(&self, mut stream: TcpStream) -> io::Result<Box<dyn Stream>> {
        stream.set_nodelay(true)?;
        match &self.tls {
            Some(tls) => Ok(Box::new(tls.acceptor.accept(stream).await?)),
            None => {
                let mut first = [0];
                stream.peek(&mut first).await?;
                if first[0] != TLS_HANDSHAKE {
                    return Ok(Box::new(stream));
                }
                // Closing with its greeting unread would reset the connection, answer and all.
                stream.write_all(b"HTTP/1.0 400 Bad Request\r\n\r\n").await?;
                tokio::io::copy(&mut stream.take(1 << 16), &mut tokio::io::sink()).await?;
                Err(io::ErrorKind::InvalidData.into())
            }
        }
    }

    pub(super) fn sign(&self, metadata: &mut MetadataMap) {
        if let Some(mut bearer) = self.bearer.clone() {
            bearer.set_sensitive(true);
            metadata.insert("authorization", bearer);
        }
    }

    /// Empty without a token.
    pub(super) fn bearer(&self) -> Bytes {
        self.bearer.as_ref().map_or_else(Bytes::new, |it| Bytes::copy_from_slice(it.as_bytes()))
    }

    pub(super) fn admits(&self, shown: &[u8]) -> bool {
        self.bearer.as_ref().is_none_or(|bearer| bearer.as_bytes().ct_eq(shown).into())
    }
}

impl Tls {
    /// Reads three PEM files.
    pub fn load(authority: &Path, certificate: &Path, key: &Path) -> Result<Self, Failure> {
        let unusable = |path: &Path, error: &dyn std::fmt::Display| {
            Failure::usage(format!("cannot use {} for TLS: {error}", path.display()))
        };
        let certificates = |path: &Path| {
            let found: Result<Vec<_>, _> =
                CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
            let found = found.map_err(|error| unusable(path, &error))?;
            if found.is_empty() {
                Err(unusable(path, &"it holds no PEM certificate"))
            } else {
                Ok(found)
            }
        };
        let mut roots = rustls::RootCertStore::empty();
        for root in certificates(authority)? {
            roots.add(root).map_err(|error| unusable(authority, &error))?;
        }
        let (roots, chain) = (Arc::new(roots), certificates(certificate)?);
        let secret = PrivateKeyDer::from_pem_file(key).map_err(|error| unusable(key, &error))?;

        // The provider that rustls now prefers needs more than a C compiler to build everywhere.
        #[allow(deprecated)]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let verifier =
            WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone()).build();
        let verifier = verifier.map_err(|error| unusable(authority, &error))?;
        let server = rustls::ServerConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()
            .and_then(|config| {
                config
                    .with_client_cert_verifier(verifier)
                    .with_single_cert(chain.clone(), secret.clone_key())
            });
        let client = rustls::ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .and_then(|config| {
                config.with_root_certificates(roots).with_client_auth_cert(chain, secret)
            });
        let (server, client) = server
            .and_then(|server| Ok((server, client?)))
            .map_err(|error| unusable(key, &error))?;
        Ok(Self { acceptor: Arc::new(server).into(), connector: Arc::new(client).into() })
    }
}
