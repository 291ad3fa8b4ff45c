//! What a request means, in each of Paddle's two protocols.

use std::collections::BTreeMap;

use bytes::Bytes;
use hyper::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderName, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, StatusCode};

use super::MAX_VALUE_BYTES;
use super::store::Store;

/// The key that tells a client of the prefix dialect that the store is ready.
pub(super) const HEALTH: (&str, &str) = ("/healthy", "ok");
const MAX_PATH_BYTES: usize = 1024;
/// Leaves room for the largest value and its neighbours.
const MAX_LISTING_BYTES: usize = 2 * MAX_VALUE_BYTES;

#[derive(Clone, Copy)]
pub(super) enum Dialect {
    /// Fleet's: `/scope/key`, raw values.
    Scoped,
    /// The launcher's: any path, and `GET` lists what lies under it as JSON.
    Prefix,
}

pub(super) enum Action<'a> {
    Read(&'a str),
    List(&'a str),
    Write(&'a str),
    Finish { scope: &'a str, key: &'a str },
    Remove(&'a str),
}

impl Dialect {
    pub fn interpret(self, head: &Parts) -> Result<Action<'_>, StatusCode> {
        // As in Paddle, nothing is decoded and a query is part of the key.
        let path = head.uri.path_and_query().map_or("", |path| path.as_str());
        if path.len() > MAX_PATH_BYTES {
            return Err(StatusCode::URI_TOO_LONG);
        }
        match (self, &head.method) {
            (Dialect::Scoped, &Method::GET) => scope_and_key(path).map(|_| Action::Read(path)),
            (Dialect::Scoped, &Method::PUT) if head.headers.contains_key(CONTENT_LENGTH) => {
                scope_and_key(path).map(|_| Action::Write(path))
            }
            (Dialect::Scoped, &Method::PUT) => Err(StatusCode::BAD_REQUEST),
            (Dialect::Scoped, &Method::DELETE) => {
                scope_and_key(path).map(|(scope, key)| Action::Finish { scope, key })
            }
            (Dialect::Prefix, &Method::GET) => Ok(Action::List(path)),
            (Dialect::Prefix, &Method::PUT | &Method::POST | &Method::DELETE) => match path {
                _ if path == HEALTH.0 => Err(StatusCode::FORBIDDEN),
                _ if head.method == Method::DELETE => Ok(Action::Remove(path)),
                _ => Ok(Action::Write(path)),
            },
            _ => Err(StatusCode::NOT_IMPLEMENTED),
        }
    }

    pub fn content_type(self) -> Option<(HeaderName, HeaderValue)> {
        let json = HeaderValue::from_static("application/json; charset=utf8");
        matches!(self, Dialect::Prefix).then_some((CONTENT_TYPE, json))
    }
}

/// Bytes that are not UTF-8 are shown as U+FFFD, so that one value cannot spoil a listing.
pub(super) fn listing(store: &Store, prefix: &str) -> Result<Bytes, StatusCode> {
    let bytes: usize = store.under(prefix).map(|(path, value)| path.len() + value.len()).sum();
    match bytes {
        0 => Err(StatusCode::NOT_FOUND),
        1..=MAX_LISTING_BYTES => {
            let texts = store.under(prefix).map(|(at, value)| (at, String::from_utf8_lossy(value)));
            let json = serde_json::to_vec(&texts.collect::<BTreeMap<_, _>>());
            json.map(Bytes::from).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
        }
        _ => Err(StatusCode::INSUFFICIENT_STORAGE),
    }
}

fn scope_and_key(path: &str) -> Result<(&str, &str), StatusCode> {
    let parts = path.strip_prefix('/').and_then(|rest| rest.split_once('/'));
    parts.filter(|(_, key)| !key.contains('/')).ok_or(StatusCode::BAD_REQUEST)
}
