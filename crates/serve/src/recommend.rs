//! `POST /recommend`: a retrieval model's best items for each row.

use oarlock_trainer::{Exclusion, PredictError};
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use crate::follow::Version;
use crate::reply::{self, Reply};

const USUAL_TOP: usize = 10;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Request<'a> {
    #[serde(borrow)]
    rows: &'a RawValue,
    #[serde(borrow)]
    context: Option<&'a RawValue>,
    top: Option<usize>,
    #[serde(default)]
    exclude: Exclusion,
}

pub(crate) fn answer(version: &Version, body: &[u8]) -> Result<Reply, PredictError> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let Request { rows, context, top, exclude } =
        serde_json::from_slice(body).map_err(|error| {
            // It may quote a string of any length.
            PredictError::Request(format!("cannot read the body: {:.400}", error.to_string()))
        })?;
    let top = top.unwrap_or(USUAL_TOP);
    let rows = format!(r#"{{"rows":{rows},"context":{}}}"#, context.unwrap_or(RawValue::NULL));
    let best = version.predictor.recommend_json(rows.as_bytes(), top, &exclude)?;
    let (items, scores): (Vec<Vec<&str>>, Vec<Vec<f32>>) =
        best.into_iter().map(|row| row.into_iter().unzip()).unzip();
    Ok(reply::ok(&json!({ "items": items, "scores": scores, "model_version": version.name })))
}
