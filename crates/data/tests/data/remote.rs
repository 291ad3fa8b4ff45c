//! Objects of a store that is held in memory, and counts what is asked of it.

use std::io;
use std::sync::Arc;

use oarlock_data::*;
use parking_lot::Mutex;
use parquet::basic::Compression;

use crate::parquet_writer;
use crate::support::*;

#[derive(Clone, Debug)]
struct OneObject {
    bytes: Arc<[u8]>,
    /// The size of each. `None` once the server is down.
    requests: Arc<Mutex<Option<Vec<usize>>>>,
}

impl Store for OneObject {
    fn list(&self, pattern: &str) -> io::Result<Vec<(String, u64)>> {
        Ok(vec![(pattern.to_owned(), self.size())])
    }

    fn open(&self, _: &str) -> io::Result<Arc<dyn Object>> {
        Ok(Arc::new(self.clone()))
    }
}

impl Object for OneObject {
    fn size(&self) -> u64 {
        self.bytes.len() as u64
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.requests.lock().as_mut().ok_or(io::Error::other("it is down"))?.push(buffer.len());
        buffer.copy_from_slice(&self.bytes[offset as usize..][..buffer.len()]);
        Ok(())
    }
}

/// Checks a lane against that of a local file, and gives the sizes of its requests.
fn requests_of_a_lane(bytes: Vec<u8>, format: &Format) -> Vec<usize> {
    let data = Data::new(&[&bytes]);
    let local = data.open(format).unwrap();
    let store = OneObject { bytes: bytes.into(), requests: Arc::new(Some(Vec::new()).into()) };
    let access = Access { cache_limit: 0, s3: Some(Arc::new(store.clone())), ..Access::default() };
    let files = Files::open_with(&["s3://logs/a".into()], &access).unwrap();
    let features = Features::fit(format, &files, 1).unwrap();
    let remote = Arc::new(Dataset::new(files, &features, Labels::Required).unwrap());
    assert_eq!(remote.fingerprint(), local.fingerprint());

    let plan = LanePlan { lane: 1, lanes: 4, shuffle: true, ..IN_ORDER };
    store.requests.lock().replace(Vec::new());
    assert!(first_batch(remote.clone(), plan).unwrap() == first_batch(local, plan).unwrap());
    let requests = store.requests.lock().take().unwrap();
    assert_bad_data(first_batch(remote, plan), "cannot read s3://logs/a: it is down");
    requests
}

#[test]
fn text_is_read_in_place_by_few_requests() {
    let rows: String = (0..300_000).map(|id| format!("{},{id}\n", id % 2)).collect();
    let text = format!("\u{feff}y,id\n{rows}");
    let requests = requests_of_a_lane(text.into(), &Format::Csv(table()));
    assert!(requests.len() <= 4 && requests.iter().all(|&size| size <= 1 << 20), "{requests:?}");
}

#[test]
fn a_line_may_run_far_past_its_range() {
    let rows: String = (0..40).map(|id| format!("1,{}\n", id.to_string().repeat(50_000))).collect();
    let requests = requests_of_a_lane(format!("y,id\n{rows}").into(), &Format::Csv(table()));
    assert!(requests.len() < 60, "{requests:?}");
}

#[test]
fn parquet_is_read_in_place_by_few_requests() {
    let row = |id: usize| vec![vec![(id % 2).to_string()], vec![id.to_string()]];
    let rows = Vec::from_iter((0..100_000).map(row));
    let fields = "optional int64 y; optional binary id (STRING);";
    let file = parquet_writer::write(fields, &rows, 50_000, Compression::SNAPPY);
    let requests = requests_of_a_lane(file, &Format::Parquet(table()));
    assert!(requests.len() <= 12, "{requests:?}");
}
