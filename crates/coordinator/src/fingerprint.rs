//! The fingerprint of the model in a run's settings, and that of older checkpoints.

use std::collections::BTreeMap;

/// The setting that holds a hash of the program as it was written, before fusion.
pub const MODEL_FINGERPRINT: &str = "the fingerprint of the model";

/// What older checkpoints have in its place. It is the same hash unless Python wrote the program,
/// which it then fused itself. A checkpoint does not say who wrote it.
const PROGRAM_FINGERPRINT: &str = "the fingerprint of the program";

/// `saved`, fit to be compared with `now`. An older fingerprint that differs may be of the same
/// model, so it gives a warning and counts as no change.
pub(crate) fn comparable(
    saved: &BTreeMap<String, String>,
    now: &BTreeMap<String, String>,
) -> BTreeMap<String, String> {
    let mut saved = saved.clone();
    if let Some(new) = now.get(MODEL_FINGERPRINT)
        && let Some(old) = saved.remove(PROGRAM_FINGERPRINT)
    {
        if old != *new {
            tracing::warn!(
                "an earlier release saved this run with other ops over the same weights; that is expected of a Python program, and otherwise means that the model has changed"
            );
        }
        saved.insert(MODEL_FINGERPRINT.into(), new.clone());
    }
    saved
}

#[test]
fn only_an_older_fingerprint_may_differ() {
    let settings = |key: &str, value: &str| BTreeMap::from([(key.to_owned(), value.to_owned())]);
    let now = settings(MODEL_FINGERPRINT, "2");
    assert_eq!(comparable(&settings(PROGRAM_FINGERPRINT, "1"), &now), now);
    assert_ne!(comparable(&settings(MODEL_FINGERPRINT, "1"), &now), now);
}
