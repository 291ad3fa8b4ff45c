//! A request for recommendations.

use serde::Deserialize;

use crate::predictor::{PredictError, Predictor};

const MAX_RECOMMENDED: usize = 1 << 20;

/// The items that a request does not want.
#[derive(Default, Deserialize)]
#[serde(untagged, expecting = "`exclude` must be a column's name, or a list of items")]
pub enum Exclusion {
    #[default]
    Nothing,
    /// Those in each row's history.
    Column(String),
    Items(Vec<serde_json::Value>),
}

impl Predictor {
    /// The `top` best items for each row of a request, with their scores.
    pub fn recommend_json(
        &self,
        body: &[u8],
        top: usize,
        exclusion: &Exclusion,
    ) -> Result<Vec<Vec<(&str, f32)>>, PredictError> {
        let items = self.items_for(top).map_err(PredictError::Request)?;
        let (mut history, mut excluded) = (None, Vec::new());
        if let Exclusion::Column(name) = exclusion {
            let is_it = items.task.history.as_ref().is_some_and(|it| it.eq_ignore_ascii_case(name));
            history = items.task.history_in(&self.features().inputs()).filter(|_| is_it);
            let why = "`exclude` names a column that is not the model's history; list the items";
            history.ok_or_else(|| PredictError::Request(why.into()))?;
        }
        let listed = if let Exclusion::Items(listed) = exclusion { &listed[..] } else { &[] };
        let listed = Vec::from_iter(listed.iter().filter_map(|item| {
            let text = item.as_str().map_or_else(|| item.to_string(), str::to_owned);
            items.catalogue().place_of(text.trim_ascii().as_bytes())
        }));
        let outputs = self.score_request(body, |batch| match history {
            Some(input) => excluded.extend(items.task.places_in(batch, input)),
            None => excluded.resize(excluded.len() + batch.rows, Vec::new()),
        })?;
        if excluded.len().saturating_mul(top + listed.len()) > MAX_RECOMMENDED {
            return Err(PredictError::Request(format!(
                "its rows times `top` and `exclude` pass the limit of {MAX_RECOMMENDED}; send fewer rows"
            )));
        }
        excluded.iter_mut().for_each(|places| places.extend(&listed));
        Ok(items.best(&outputs[0].values, top, &excluded))
    }
}
