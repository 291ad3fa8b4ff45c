//! Fits the learning rates to an update's size, and to the age of its gradients.

/// The rows of an update that the rates are meant for: four lanes' usual batches.
const USUAL_ROWS: f64 = 2048.0;
const MOST_FACTOR: f64 = 4.0;
const WARM_UP_UPDATES: f64 = 20.0;
/// Merging keeps gradients younger than this many updates, unless their trainer is held up.
const USUAL_STALENESS: u64 = 8;

/// A mean over more rows is less noisy by their root, and so bears that much larger a step.
/// `updates` have come before it.
pub(super) fn for_size(rows: f64, updates: f64) -> f64 {
    let whole = (rows / USUAL_ROWS).sqrt().clamp(1.0, MOST_FACTOR);
    1.0 + (whole - 1.0) * (updates / WARM_UP_UPDATES).min(1.0)
}

/// What a batch counts for, if so many updates have come since it was given its weights.
pub(super) fn for_staleness(updates: u64) -> f64 {
    USUAL_STALENESS as f64 / updates.max(USUAL_STALENESS) as f64
}

#[test]
fn only_large_or_stale_updates_get_other_rates() {
    assert_eq!([64.0, 2048.0, 8192.0, 1e9].map(|rows| for_size(rows, 1e3)), [1.0, 1.0, 2.0, 4.0]);
    assert_eq!([0.0, 10.0, 20.0].map(|updates| for_size(8192.0, updates)), [1.0, 1.5, 2.0]);
    assert_eq!([0, 8, 32].map(for_staleness), [1.0, 1.0, 0.25]);
}
