#![no_main]

use std::sync::LazyLock;

use oarlock_data::{Batch, Column, Features, JsonReader};

/// One model of each format, in the saved form.
const FEATURES: [&str; 6] = [
    r#"{"format": "multislot", "crosses": [["a", "a"]], "slots": [
        {"name": "y", "kind": "label"}, {"name": "a", "kind": "sparse"},
        {"name": "b", "kind": {"dense": {"width": 1}}}]}"#,
    r#"{"format": "slot", "reversed": true, "slots": [
        {"name": "a", "kind": "sparse"}, {"name": "b", "kind": {"dense": {"width": 1}}}]}"#,
    r#"{"format": "csv", "labels": ["y"], "positive": [], "weight": "w", "features": [
        {"name": "a", "kind": "category", "separator": "|"},
        {"name": "b", "kind": "number", "center": 0, "scale": 1, "edges": [1]}]}"#,
    r#"{"format": "criteo"}"#,
    r#"{"format": "libsvm", "dialect": "libsvm", "fields": 2}"#,
    r#"{"format": "libsvm", "dialect": "libffm", "fields": 2}"#,
];

static READERS: LazyLock<[JsonReader; 6]> = LazyLock::new(|| {
    FEATURES.map(|text| JsonReader::new(&serde_json::from_str::<Features>(text).unwrap()).unwrap())
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for reader in &*READERS {
        let Ok(mut request) = reader.parse(bytes) else { return };
        let (rows, mut batch) = (request.rows(), Batch::default());
        if reader.read(&mut request, 0..rows, &mut batch).is_err() {
            continue;
        }
        for (column, input) in batch.columns.iter().zip(reader.dataset().inputs()) {
            match column {
                Column::Floats(values) => {
                    assert_eq!(values.len(), rows * input.kind.width().unwrap());
                    assert!(values.iter().all(|value| value.is_finite()));
                }
                Column::Ids { offsets, keys, .. } => {
                    assert_eq!((offsets.len(), offsets[rows] as usize), (rows + 1, keys.len()));
                }
            }
        }
    }
});
