use hyper::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use subtle::ConstantTimeEq;

const SCHEME: &[u8] = b"Bearer ";

/// Whether the headers hold `Authorization: Bearer TOKEN`. Compares in constant time.
pub fn bears_token(headers: &HeaderMap, token: &str) -> bool {
    let header = headers.get(AUTHORIZATION).map(HeaderValue::as_bytes);
    let parts = header.and_then(|header| header.split_at_checked(SCHEME.len()));
    parts.is_some_and(|(scheme, offered)| {
        scheme.eq_ignore_ascii_case(SCHEME) && offered.ct_eq(token.as_bytes()).into()
    })
}
