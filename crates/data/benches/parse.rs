//! Rows per second for one lane's epoch: reading, shuffling and parsing, from the page cache.

use std::hint::black_box;
use std::sync::Arc;

use criterion::{Criterion, SamplingMode, Throughput, criterion_group, criterion_main};
use oarlock_data::{
    Batch, CsvOptions, Cursor, Dataset, Features, Files, Format, Labels, LanePlan, LaneReader,
    Slot, SlotKind,
};
use xxhash_rust::xxh3::xxh3_64_with_seed;

const ROWS: u64 = 100_000;

fn formats(criterion: &mut Criterion) {
    let slot = |name: &str, kind| Slot { name: name.to_owned(), kind };
    let mut slots =
        vec![slot("click", SlotKind::Label), slot("dense", SlotKind::Dense { width: 13 })];
    slots.extend((1..=26).map(|index| slot(&format!("C{index}"), SlotKind::Sparse)));
    measure(criterion, "multislot", Format::MultiSlot(slots), multislot_line);

    let columns: Vec<_> = (0..40).map(|index| format!("c{index}")).collect();
    let options = CsvOptions {
        labels: columns[..1].to_vec(),
        dense: columns[1..14].to_vec(),
        columns: Some(columns),
        ..CsvOptions::default()
    };
    measure(criterion, "csv", Format::Csv(options), |row| log_line(row, ","));
    measure(criterion, "criteo", Format::Criteo, |row| log_line(row, "\t"));
}

fn measure(criterion: &mut Criterion, name: &str, format: Format, line: fn(u64) -> String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, (0..ROWS).map(|row| line(row) + "\n").collect::<String>()).unwrap();
    let files = Files::open(&[file.path().to_owned()], 0).unwrap();
    let features = Features::fit(&format, &files, 1).unwrap();
    let dataset = Arc::new(Dataset::new(files, &features, Labels::Required).unwrap());
    let plan = LanePlan {
        lane: 0,
        lanes: 1,
        batch_size: 512,
        seed: 1,
        shuffle: true,
        skip_bad_rows: false,
    };
    let mut reader = LaneReader::new(dataset, plan, Cursor::default());
    let mut batch = Batch::default();

    let mut group = criterion.benchmark_group("epoch");
    group.throughput(Throughput::Elements(ROWS)).sampling_mode(SamplingMode::Flat).sample_size(20);
    group.bench_function(name, |bencher| {
        bencher.iter(|| {
            let epoch = reader.cursor().epoch;
            while reader.cursor().epoch == epoch {
                reader.read(black_box(&mut batch)).unwrap();
            }
        });
    });
}

fn multislot_line(row: u64) -> String {
    let dense = (1..14).map(|field| format!(" 0.{:03}", draw(row, field) % 1000));
    let ids = (1..27).map(|slot| format!(" 1 {}", slot << 32 | draw(row, 13 + slot) >> 32));
    format!("1 {} 13{}", draw(row, 0) % 2, dense.chain(ids).collect::<String>())
}

/// A row like Criteo's, with counts of uneven length and a tenth of the cells empty.
fn log_line(row: u64, delimiter: &str) -> String {
    let cell = |field| match (field, draw(row, field)) {
        (0, bits) => (bits % 2).to_string(),
        (_, bits) if bits % 10 == 0 => String::new(),
        (..14, bits) => (bits >> (50 + bits % 14)).to_string(),
        (_, bits) => format!("{:08x}", bits >> 32),
    };
    (0..40).map(cell).collect::<Vec<_>>().join(delimiter)
}

fn draw(row: u64, field: u64) -> u64 {
    xxh3_64_with_seed(&row.to_le_bytes(), field)
}

criterion_group!(benches, formats);
criterion_main!(benches);
