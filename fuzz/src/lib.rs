//! What the targets share: any bytes must give an error or sound batches.

use std::sync::Arc;

use oarlock_data::*;

const MAX_TABLE_ROWS: u64 = 10_000;
const CACHE_LIMIT: u64 = 1 << 20;

pub fn with_files(bytes: &[u8], read: impl FnOnce(Files)) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    if let Ok(files) = Files::open(&[file.path().to_owned()], CACHE_LIMIT) {
        read(files);
    }
}

/// The input's length picks the settings, so that a seed is a plain file of its format.
/// `column` is sparse, and `other` is any column besides.
pub fn check(bytes: &[u8], format: Format, column: &str, other: &str) {
    let mut recipe = Recipe::from(format);
    let mut id = None;
    match bytes.len() % 8 {
        0 => recipe.extras.task = Task::Regression,
        1 => recipe.extras.task = Task::Multiclass(vec!["0".into(), "1".into(), "a".into()]),
        2 => recipe.holdout = Some(Holdout { fraction: 0.5, time: Some(other.into()) }),
        3 => {
            (recipe.extras.weight, recipe.extras.group) = (Some(other.into()), Some(column.into()))
        }
        4 => recipe.extras.crosses = vec![vec![column.into(), column.into()]],
        5 => id = Some(other),
        _ => {}
    }
    with_files(bytes, |files| {
        let has_tables = files.has_tables();
        let Ok(features) = recipe.fit(&files, 1) else { return };
        let dataset = match id {
            Some(id) => Dataset::with_ids(files, &features, Labels::Unused, &[id.into()]),
            None => Dataset::part(files, &features, Part::Training),
        };
        // A few bytes of Parquet can claim any number of rows, which are read only on need.
        if let Ok(dataset) = dataset
            && (!has_tables || dataset.estimated_rows() <= MAX_TABLE_ROWS)
        {
            check_rows(Arc::new(dataset), id.is_some(), has_tables);
        }
    });
}

pub fn slots() -> Vec<Slot> {
    let slot = |name: &str, kind| Slot { name: name.into(), kind };
    vec![
        slot("y", SlotKind::Label),
        slot("at", SlotKind::Ignore { width: None }),
        slot("price", SlotKind::Dense { width: 2 }),
        slot("1", SlotKind::Sparse),
    ]
}

fn check_rows(dataset: Arc<Dataset>, has_ids: bool, has_tables: bool) {
    let plan = LanePlan {
        lane: 0,
        lanes: 1,
        batch_size: usize::MAX,
        seed: 1,
        shuffle: true,
        skip_bad_rows: true,
    };
    let mut batch = Batch::default();
    if has_tables {
        // This lane must skip rows, and may find damage that opening did not.
        let second = LanePlan { lane: 1, lanes: 2, ..plan };
        LaneReader::new(dataset.clone(), second, Cursor::default()).read(&mut batch).ok();
    }
    match LaneReader::new(dataset.clone(), plan, Cursor::default()).read(&mut batch) {
        Err(_) if has_tables => return,
        read => read.unwrap(),
    }
    assert_eq!(batch.rows as u64 + batch.skipped, dataset.estimated_rows());
    assert_eq!(batch.ids.len(), if has_ids { batch.rows } else { 0 });
    for (column, input) in batch.columns.iter().zip(dataset.inputs()) {
        match column {
            Column::Floats(values) => {
                assert_eq!(Some(values.len()), input.kind.width().map(|width| width * batch.rows));
                assert!(values.iter().all(|value| value.is_finite()));
            }
            Column::Ids { offsets, keys, weights } => {
                assert!(offsets.is_sorted() && offsets[batch.rows..] == [keys.len() as u32]);
                assert!(weights.is_empty() || weights.len() == keys.len());
                assert!(weights.iter().all(|weight| weight.is_finite()));
            }
        }
    }
}
