use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use oarlock_data::*;
use proptest::test_runner::{Config, RngSeed};
use tempfile::TempDir;

pub const IN_ORDER: LanePlan = LanePlan {
    lane: 0,
    lanes: 1,
    batch_size: 1 << 20,
    seed: 1,
    shuffle: false,
    skip_bad_rows: false,
};
pub const SKIPPING: LanePlan = LanePlan { skip_bad_rows: true, ..IN_ORDER };

/// A folder of files named `part-0`, `part-1`...
pub struct Data(TempDir);

impl Data {
    pub fn new(texts: &[impl AsRef<[u8]>]) -> Data {
        let data = Data(TempDir::new().unwrap());
        for (index, text) in texts.iter().enumerate() {
            std::fs::write(data.path(&format!("part-{index}")), text).unwrap();
        }
        data
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn files(&self) -> Result<Files, DataError> {
        Files::open(&[self.path("")], 1 << 30)
    }

    pub fn fit(&self, format: &Format) -> Result<Features, DataError> {
        Features::fit(format, &self.files()?, 1)
    }

    pub fn open(&self, format: &Format) -> Result<Arc<Dataset>, DataError> {
        Dataset::new(self.files()?, &self.fit(format)?, Labels::Required).map(Arc::new)
    }

    pub fn inputs(&self, format: &Format) -> Result<Vec<Input>, DataError> {
        Recipe::from(format.clone()).inputs(&[self.path("")], &Access::default())
    }

    /// All the rows, in order.
    pub fn read(&self, format: &Format) -> Result<Batch, DataError> {
        first_batch(self.open(format)?, IN_ORDER)
    }

    pub fn read_with(&self, features: &Features, labels: Labels) -> Result<Batch, DataError> {
        first_batch(Arc::new(Dataset::new(self.files()?, features, labels)?), IN_ORDER)
    }
}

pub fn first_batch(dataset: Arc<Dataset>, plan: LanePlan) -> Result<Batch, DataError> {
    let mut batch = Batch::default();
    LaneReader::new(dataset, plan, Cursor::default()).read(&mut batch).map(|()| batch)
}

/// Each batch up to the empty one that ends the epoch, with the cursor from before it was read.
pub fn rest_of_epoch(dataset: &Arc<Dataset>, plan: LanePlan, from: Cursor) -> Vec<(Cursor, Batch)> {
    let mut reader = LaneReader::new(dataset.clone(), plan, from);
    let (mut batches, mut batch) = (Vec::new(), Batch::default());
    while reader.cursor().epoch == from.epoch {
        let cursor = reader.cursor();
        reader.read(&mut batch).unwrap();
        batches.push((cursor, batch.clone()));
    }
    assert_eq!(reader.cursor(), Cursor { epoch: from.epoch + 1, window: 0, row: 0 });
    batches
}

pub fn floats(batch: &Batch, input: usize) -> &[f32] {
    let Column::Floats(values) = &batch.columns[input] else { panic!("not floats") };
    values
}

pub fn keys(batch: &Batch, input: usize) -> &[u64] {
    let Column::Ids { keys, .. } = &batch.columns[input] else { panic!("not ids") };
    keys
}

pub fn slots(slots: &[(&str, SlotKind)]) -> Format {
    Format::MultiSlot(slots.iter().map(|&(name, kind)| Slot { name: name.into(), kind }).collect())
}

pub fn ids_only() -> Format {
    slots(&[("id", SlotKind::Sparse)])
}

/// The label `y`, and every other column as a category.
pub fn table() -> CsvOptions {
    CsvOptions { labels: names(&["y"]), ..CsvOptions::default() }
}

pub fn names(names: &[&str]) -> Vec<String> {
    names.iter().map(|&name| name.to_owned()).collect()
}

pub fn gzip(text: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_ref()).unwrap();
    encoder.finish().unwrap()
}

pub fn zstd(text: impl AsRef<[u8]>) -> Vec<u8> {
    zstd::encode_all(text.as_ref(), 1).unwrap()
}

pub fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(to_bytes).collect()
}

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

#[track_caller]
pub fn assert_bad_data<T>(result: Result<T, DataError>, expected: &str) {
    assert!(!expect_error(result, expected).is_usage());
}

#[track_caller]
pub fn assert_bad_setting<T>(result: Result<T, DataError>, expected: &str) {
    assert!(expect_error(result, expected).is_usage());
}

#[track_caller]
fn expect_error<T>(result: Result<T, DataError>, expected: &str) -> DataError {
    let Err(error) = result else { panic!("succeeded, but expected: {expected}") };
    assert!(error.to_string().contains(expected), "got: {error}\nexpected: {expected}");
    error
}
