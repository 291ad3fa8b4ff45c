//! The model and the training that `init` proposes. docs/init.md gives the reasons.

use super::label::Kind;
use crate::fleet::TrainOptions;

/// Below this many rows, a tenth is too few to judge an epoch by.
pub(super) const LEAST_FOR_VALIDATION: u64 = 300;
/// More validation rows than these cost time and settle nothing. Retrieval ranks every item for each.
const MOST_VALIDATION_ROWS: f64 = 1e6;
const MOST_RANKED_ROWS: f64 = 1e4;
/// With more rows, the tenth that was held out adds too little to train again for.
const MOST_REFITTED_ROWS: u64 = 1_000_000;
/// With more, two further passes cost more than the small error that they mend.
const MOST_CALIBRATED_ROWS: u64 = 1_000_000;
/// Longer vectors find better items, but are slow to search in the catalogues that more rows bring.
const MOST_ROWS_FOR_LONG_VECTORS: u64 = 500_000;
/// For data in time order, where a measurement's exact value gives away the day that it is from.
pub(super) const BUCKETS: usize = 16;
const SPARSE_RATE: f64 = 0.05;
/// Sync's default.
const LANES: f64 = 4.0;
/// How far one example's error moves the row of a rare value: at least this in an epoch, and over
/// all of the epochs that may run. Without a bound, the first example moves it by the whole rate.
const LEAST_PULL: f64 = 0.003;
const WHOLE_PULL: f64 = 0.04;

pub(super) fn validation_fraction(kind: &Kind, rows: u64) -> f64 {
    let most = if let Kind::Retrieval(_) = kind { MOST_RANKED_ROWS } else { MOST_VALIDATION_ROWS };
    (1e4 * (most / rows as f64).clamp(1e-4, 0.1)).round() / 1e4
}

/// The sections after `[data]`, of whose `rows` a fraction may be `held_out`.
pub(super) fn sections(kind: &Kind, rows: u64, held_out: Option<f64>) -> Vec<String> {
    let (validates, kept) = (held_out.is_some(), rows as f64 * (1.0 - held_out.unwrap_or(0.0)));
    // Large data has many rare ids, which later epochs learn by heart.
    let (mut epochs, mut patience) = match rows {
        _ if !validates => (20, 0),
        ..100_000 => (40, 3),
        100_000..1_000_000 => (15, 2),
        1_000_000..100_000_000 => (4, 1),
        _ => (1, 1),
    };
    let mut lines = vec!["\n[model]".to_owned()];
    if let Kind::Retrieval(history) = kind {
        lines.push(match history {
            Some(_) => "kind = \"sasrec\"  # or two_tower, which is faster".into(),
            None => "kind = \"two_tower\"".into(),
        });
        lines.extend((rows <= MOST_ROWS_FOR_LONG_VECTORS).then(|| "embedding_dim = 128".into()));
        // An epoch then asks for only one item of each history.
        let unasked = history.as_ref().and_then(|history| history.unasked);
        let factor = unasked.map_or(1, |items| (items as u32).clamp(1, 5));
        (epochs, patience) = (epochs * factor, patience * factor);
        let batch_size = 2 * TrainOptions::default().batch_size_for(rows).max(64);
        lines.push(format!(
            "\n[train]\nbatch_size = {batch_size}  # a row's negatives are twice as many"
        ));
    } else {
        let global_batch = LANES * TrainOptions::default().batch_size_for(kept as u64) as f64;
        let pull =
            if validates { LEAST_PULL.max(WHOLE_PULL / f64::from(epochs)) } else { WHOLE_PULL };
        let start = (SPARSE_RATE / (global_batch * pull)).powi(2);
        lines.extend([
            "kind = \"deepfm\"  # or lr, dnn, wide_deep, dcn_v2, dlrm".into(),
            "\n[optimizer]".into(),
            "# The higher the accumulator starts, the more examples a value needs to have an effect.".into(),
            format!("sparse = {{ learning_rate = {SPARSE_RATE}, initial_accumulator_value = {start:.1e} }}"),
            "\n[train]".into(),
        ]);
    }
    lines.push(format!("epochs = {epochs}"));
    lines.push("anneal = true  # the rates fall towards the end of each epoch".into());
    if !matches!(kind, Kind::Retrieval(_)) {
        lines.push("adapt_rates = true  # they also follow the size and age of each update".into());
    }
    if matches!(kind, Kind::Binary { .. }) && rows <= MOST_CALIBRATED_ROWS {
        lines
            .push("calibrate = true  # the mean prediction is made the training rows' mean".into());
    }
    if validates {
        lines.push(format!("early_stopping = {patience}  # epochs to wait for a better one"));
        lines.extend((rows <= MOST_REFITTED_ROWS).then(|| {
            "refit = true  # then train for the best number of epochs on all the rows".into()
        }));
    }
    lines
}
