//! Compares the settings of two trainers, or of two runs.

use std::collections::BTreeMap;

/// The first setting that differs, as a phrase. Keys that users know sort before the others.
pub(crate) fn difference(
    before: &BTreeMap<String, String>,
    now: &BTreeMap<String, String>,
) -> Option<String> {
    let before = &crate::fingerprint::comparable(before, now);
    let changed = before.keys().chain(now.keys()).filter(|key| before.get(*key) != now.get(*key));
    let key = changed.min_by_key(|key| key.contains(' '))?;
    let show = |settings: &BTreeMap<String, String>| {
        settings.get(key).map_or("not set".into(), |value| format!("{value:.200}"))
    };
    Some(format!("{key} was {} and is now {}", show(before), show(now)))
}
