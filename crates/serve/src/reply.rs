//! The JSON of answers. Nothing from a request or a model goes into a header.

use axum::body::Body;
use axum::http::header::{CONTENT_TYPE, HeaderName, HeaderValue, X_CONTENT_TYPE_OPTIONS};
use axum::http::{Response, StatusCode};
use oarlock_trainer::Scores;
use serde::{Serialize, Serializer};
use serde_json::json;
use serde_json::value::{RawValue, to_raw_value};

pub(crate) type Reply = Response<Body>;

pub(crate) struct Refusal(Box<Reply>);

#[derive(Serialize)]
struct Prediction<'a> {
    scores: Option<&'a RawValue>,
    #[serde(serialize_with = "by_name")]
    outputs: &'a [(&'a str, Box<RawValue>)],
    model_version: &'a str,
}

/// A number for each row, or a list where the output is wider.
struct ByRow<'a>(&'a Scores<'a>);

pub(crate) fn scores(outputs: &[Scores], model_version: &str) -> Reply {
    // The first is given twice, and spelled once.
    let spelled = outputs.iter().map(|it| (it.name, to_raw_value(&ByRow(it)).unwrap_or_default()));
    let outputs = &Vec::from_iter(spelled);
    ok(&Prediction { scores: outputs.first().map(|(_, rows)| &**rows), outputs, model_version })
}

pub(crate) fn ok(value: &impl Serialize) -> Reply {
    let mut body = serde_json::to_vec(value).unwrap_or_default();
    body.push(b'\n');
    of_type("application/json", body)
}

pub(crate) fn of_type(kind: &'static str, body: Vec<u8>) -> Reply {
    let mut reply = Response::new(body.into());
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    reply.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    reply
}

impl Refusal {
    pub fn new(status: StatusCode, problem: impl ToString) -> Self {
        let mut reply = ok(&json!({ "error": problem.to_string() }));
        *reply.status_mut() = status;
        Self(reply.into())
    }

    pub fn with_header(mut self, name: HeaderName, value: &'static str) -> Self {
        self.0.headers_mut().insert(name, HeaderValue::from_static(value));
        self
    }

    pub fn into_reply(self) -> Reply {
        *self.0
    }
}

impl Serialize for ByRow<'_> {
    fn serialize<S: Serializer>(&self, json: S) -> Result<S::Ok, S::Error> {
        match self.0.width {
            ..=1 => json.collect_seq(&self.0.values),
            width => json.collect_seq(self.0.values.chunks(width)),
        }
    }
}

fn by_name<S: Serializer>(outputs: &[(&str, Box<RawValue>)], json: S) -> Result<S::Ok, S::Error> {
    json.collect_map(outputs.iter().map(|(name, rows)| (name, rows)))
}
