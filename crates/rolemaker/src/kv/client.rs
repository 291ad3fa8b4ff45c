//! A client of the store that keeps one connection alive.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{AUTHORIZATION, CONTENT_LENGTH, HOST, HeaderValue};
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::time::timeout;

use super::MAX_VALUE_BYTES;
use super::connector::{Connector, Route, plain_tcp};

type AnyError = Box<dyn Error + Send + Sync>;

/// Connects when first used, and again after any failure, resolving the name afresh each time.
pub(crate) struct KvClient {
    pub connector: Connector,
    pub token: Option<String>,
    pub route: Route,
    endpoint: String,
    /// What `route` last gave.
    moved_to: Option<String>,
    request_deadline: Duration,
    connection: Option<SendRequest<Full<Bytes>>>,
    has_answered: bool,
}

pub(crate) enum KvError {
    /// No reply came, for this reason. Every request is safe to repeat.
    NoReply(String),
    /// The store replied with a refusal.
    Refused(StatusCode),
    /// The store cannot serve, for this reason, and asking again will not help.
    Unusable(String),
}

/// The copy makes a connection of its own.
impl Clone for KvClient {
    fn clone(&self) -> KvClient {
        let fresh = KvClient::new(self.endpoint.clone(), self.request_deadline);
        KvClient {
            connector: self.connector.clone(),
            token: self.token.clone(),
            route: self.route.clone(),
            ..fresh
        }
    }
}

impl KvClient {
    pub fn new(endpoint: String, request_deadline: Duration) -> KvClient {
        KvClient {
            connector: plain_tcp(),
            token: None,
            route: Arc::new(|| None),
            endpoint,
            moved_to: None,
            request_deadline,
            connection: None,
            has_answered: false,
        }
    }

    pub fn endpoint(&self) -> &str {
        self.moved_to.as_ref().unwrap_or(&self.endpoint)
    }

    /// Whether the store has ever replied, which tells "gone" from "not started yet".
    pub fn has_answered(&self) -> bool {
        self.has_answered
    }

    pub async fn get(&mut self, path: &str) -> Result<Option<Bytes>, KvError> {
        self.request_if_there(Method::GET, path).await
    }

    pub async fn delete(&mut self, path: &str) -> Result<(), KvError> {
        self.request_if_there(Method::DELETE, path).await.map(drop)
    }

    pub async fn put(&mut self, path: &str, value: Bytes) -> Result<(), KvError> {
        self.request(Method::PUT, path, value).await.map(drop)
    }

    async fn request_if_there(
        &mut self,
        method: Method,
        path: &str,
    ) -> Result<Option<Bytes>, KvError> {
        match self.request(method, path, Bytes::new()).await {
            Err(KvError::Refused(StatusCode::NOT_FOUND)) => Ok(None),
            reply => reply.map(Some),
        }
    }

    async fn request(&mut self, method: Method, path: &str, body: Bytes) -> Result<Bytes, KvError> {
        let (authorization, moved_to) = (self.authorization()?, (self.route)());
        if std::mem::replace(&mut self.moved_to, moved_to) != self.moved_to {
            self.connection = None;
            // So that the caller stores its values again.
            return Err(KvError::NoReply("the store has moved".into()));
        }
        let deadline = self.request_deadline;
        let (status, body) = timeout(deadline, self.round_trip(method, path, authorization, body))
            .await
            .map_err(|_| KvError::NoReply(format!("no reply in {deadline:.0?}")))?
            .map_err(|error| KvError::NoReply(error.to_string()))?;
        self.has_answered = true;
        if status == StatusCode::OK { Ok(body) } else { Err(KvError::Refused(status)) }
    }

    fn authorization(&self) -> Result<Option<HeaderValue>, KvError> {
        let Some(token) = &self.token else { return Ok(None) };
        // No store can accept a token that does not fit in a header.
        let mut value = HeaderValue::try_from(format!("Bearer {token}"))
            .map_err(|_| KvError::Refused(StatusCode::UNAUTHORIZED))?;
        value.set_sensitive(true);
        Ok(Some(value))
    }

    async fn round_trip(
        &mut self,
        method: Method,
        path: &str,
        authorization: Option<HeaderValue>,
        body: Bytes,
    ) -> Result<(StatusCode, Bytes), AnyError> {
        let mut request = Request::builder()
            .method(method)
            .uri(path)
            .header(HOST, self.endpoint())
            .header(CONTENT_LENGTH, body.len())
            .body(Full::new(body))?;
        request.headers_mut().extend(authorization.map(|value| (AUTHORIZATION, value)));
        let mut connection = self.take_connection().await?;
        let (head, body) = connection.send_request(request).await?.into_parts();
        let body = Limited::new(body, MAX_VALUE_BYTES).collect().await?.to_bytes();
        self.connection = Some(connection);
        Ok((head.status, body))
    }

    /// The kept connection, unless the store has closed it, or else a new one.
    async fn take_connection(&mut self) -> Result<SendRequest<Full<Bytes>>, AnyError> {
        if let Some(mut kept) = self.connection.take()
            && kept.ready().await.is_ok()
        {
            return Ok(kept);
        }
        let stream = (self.connector)(self.endpoint().to_owned()).await?;
        let (connection, driver) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(driver);
        Ok(connection)
    }
}
