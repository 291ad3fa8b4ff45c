//! Rows per second for one lane's epoch: reading, shuffling and parsing, from the page cache.
//! `cache` measures what input that cannot be read in place costs besides, once at start-up.

#[path = "../tests/data/parquet_writer.rs"]
mod parquet_writer;

use std::cell::LazyCell;
use std::hint::black_box;
use std::io::Write;
use std::sync::Arc;

use bytes::Bytes;
use criterion::{Criterion, SamplingMode, Throughput, criterion_group, criterion_main};
use oarlock_data::{
    Batch, CsvOptions, Cursor, Dataset, Dialect, Features, Files, Format, Labels, LanePlan,
    LaneReader, Slot, SlotKind,
};
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use parquet::basic::Compression;
use tempfile::NamedTempFile;
use xxhash_rust::xxh3::xxh3_64_with_seed;

const ROWS: u64 = 100_000;

fn formats(criterion: &mut Criterion) {
    let slot = |name: &str, kind| Slot { name: name.to_owned(), kind };
    let mut slots =
        vec![slot("click", SlotKind::Label), slot("dense", SlotKind::Dense { width: 13 })];
    slots.extend((1..=26).map(|index| slot(&format!("C{index}"), SlotKind::Sparse)));
    measure(criterion, "multislot", Format::MultiSlot(slots.clone()), || text(multislot_line));
    let tokens = |row| {
        token_line(row, "click:", |field, value| match field {
            ..14 => format!("dense:0.{:03}", value % 1000),
            _ => format!("C{}:{}", field - 13, field << 32 | value >> 32),
        })
    };
    measure(criterion, "slot", Format::Slot { slots, reversed: None }, || text(tokens));
    let feature = |field, value: u64| match field {
        ..14 => format!("{field}:0.{:03}", value % 1000),
        _ => format!("{}:1", field << 20 | value >> 44),
    };
    let lib = |dialect| Format::Libsvm { dialect, fields: None };
    measure(criterion, "libsvm", lib(Dialect::Libsvm), || text(|row| token_line(row, "", feature)));
    let ffm = |row| {
        token_line(row, "", |field, value| format!("{}:{}", field - 1, feature(field, value)))
    };
    measure(criterion, "libffm", lib(Dialect::Libffm), || text(ffm));

    let columns: Vec<_> = (0..40).map(|index| format!("c{index}")).collect();
    let options = CsvOptions {
        labels: columns[..1].to_vec(),
        dense: columns[1..14].to_vec(),
        columns: Some(columns),
        ..CsvOptions::default()
    };
    let csv = || text(|row| log_line(row, ",", random_id));
    measure(criterion, "csv", Format::Csv(options.clone()), csv);
    measure(criterion, "criteo", Format::Criteo, || text(|row| log_line(row, "\t", random_id)));
    measure(criterion, "parquet", Format::Parquet(options.clone()), || {
        parquet("binary", random_id)
    });
    measure_decoding(criterion, || parquet("binary", random_id));
    let recurring = |field, bits| format!("{:08x}", draw(rank(field, bits), field) >> 32);
    let table = || Format::Parquet(options.clone());
    measure(criterion, "parquet, recurring strings", table(), || parquet("binary", recurring));
    let recurring = |field, bits| rank(field, bits).to_string();
    measure(criterion, "parquet, recurring integers", table(), || parquet("int64", recurring));

    measure_caching(criterion, "csv.gz", || {
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
        gzip.write_all(&csv()).unwrap();
        gzip.finish().unwrap()
    });
    measure_caching(criterion, "csv.zst", || zstd::encode_all(&csv()[..], 0).unwrap());
}

fn measure_caching(criterion: &mut Criterion, name: &str, bytes: impl FnOnce() -> Vec<u8>) {
    let file = LazyCell::new(|| saved(bytes()));
    let mut group = criterion.benchmark_group("cache");
    group.throughput(Throughput::Elements(ROWS)).sampling_mode(SamplingMode::Flat).sample_size(10);
    group.bench_function(name, |bencher| {
        let paths = [file.path().to_owned()];
        bencher.iter(|| Files::open(&paths, u64::MAX).unwrap());
    });
}

/// What the library alone takes, in order and from memory, with nothing made of the values.
fn measure_decoding(criterion: &mut Criterion, bytes: impl FnOnce() -> Vec<u8>) {
    let file = LazyCell::new(|| Bytes::from(bytes()));
    let mut group = criterion.benchmark_group("arrow");
    group.throughput(Throughput::Elements(ROWS)).sampling_mode(SamplingMode::Flat).sample_size(20);
    group.bench_function("parquet", |bencher| {
        let file = &*file;
        bencher.iter(|| {
            let batches = ParquetRecordBatchReader::try_new(file.clone(), 4096).unwrap();
            batches.map(|batch| batch.unwrap().num_rows()).sum::<usize>()
        });
    });
}

/// Only a benchmark that runs makes its data, so that a profile of one shows nothing else.
fn measure(criterion: &mut Criterion, name: &str, format: Format, bytes: impl FnOnce() -> Vec<u8>) {
    let made = LazyCell::new(|| {
        let file = saved(bytes());
        let files = Files::open(&[file.path().to_owned()], u64::MAX).unwrap();
        let features = Features::fit(&format, &files, 1).unwrap();
        (Arc::new(Dataset::new(files, &features, Labels::Required).unwrap()), file)
    });
    let plan = LanePlan {
        lane: 0,
        lanes: 1,
        batch_size: 512,
        seed: 1,
        shuffle: true,
        skip_bad_rows: false,
    };
    let (mut reader, mut batch) = (None, Batch::default());

    let mut group = criterion.benchmark_group("epoch");
    group.throughput(Throughput::Elements(ROWS)).sampling_mode(SamplingMode::Flat).sample_size(20);
    group.bench_function(name, |bencher| {
        let reader =
            reader.get_or_insert_with(|| LaneReader::new(made.0.clone(), plan, Cursor::default()));
        bencher.iter(|| {
            let epoch = reader.cursor().epoch;
            while reader.cursor().epoch == epoch {
                reader.read(black_box(&mut batch)).unwrap();
            }
        });
    });
}

fn saved(bytes: Vec<u8>) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    file
}

fn text(line: impl Fn(u64) -> String) -> Vec<u8> {
    (0..ROWS).map(|row| line(row) + "\n").collect::<String>().into()
}

/// The rows of [`log_line`], as 14 columns of integers and 26 of `id_type`.
fn parquet(id_type: &str, id: fn(u64, u64) -> String) -> Vec<u8> {
    let field =
        |index| format!("optional {} c{index};", if index < 14 { "int64" } else { id_type });
    let values = |cell: &str| Vec::from_iter((!cell.is_empty()).then(|| cell.to_owned()));
    let rows: Vec<_> =
        (0..ROWS).map(|row| log_line(row, ",", id).split(',').map(values).collect()).collect();
    parquet_writer::write(
        &(0..40).map(field).collect::<String>(),
        &rows,
        usize::MAX,
        Compression::SNAPPY,
    )
}

/// A label, and a token for each of 13 numbers and 26 ids.
fn token_line(row: u64, label: &str, token: impl Fn(u64, u64) -> String) -> String {
    let tokens = (1..40).map(|field| format!(" {}", token(field, draw(row, field))));
    format!("{label}{}{}", draw(row, 0) % 2, tokens.collect::<String>())
}

fn multislot_line(row: u64) -> String {
    let dense = (1..14).map(|field| format!(" 0.{:03}", draw(row, field) % 1000));
    let ids = (1..27).map(|slot| format!(" 1 {}", slot << 32 | draw(row, 13 + slot) >> 32));
    format!("1 {} 13{}", draw(row, 0) % 2, dense.chain(ids).collect::<String>())
}

/// A row like Criteo's, with counts of uneven length and a tenth of the cells empty.
fn log_line(row: u64, delimiter: &str, id: fn(u64, u64) -> String) -> String {
    let cell = |field| match (field, draw(row, field)) {
        (0, bits) => (bits % 2).to_string(),
        (_, bits) if bits % 10 == 0 => String::new(),
        (..14, bits) => (bits >> (50 + bits % 14)).to_string(),
        (_, bits) => id(field, bits),
    };
    (0..40).map(cell).collect::<Vec<_>>().join(delimiter)
}

/// It never recurs, which is the worst case for Parquet.
fn random_id(_field: u64, bits: u64) -> String {
    format!("{:08x}", bits >> 32)
}

/// By Zipf's law, among 4 ids in the first column and 8 million in the last, about as in Criteo's.
fn rank(field: u64, bits: u64) -> u64 {
    let most_bits = 2.0 + 21.0 * (field - 14) as f64 / 25.0;
    (most_bits * (bits >> 11) as f64 / (1_u64 << 53) as f64).exp2() as u64
}

fn draw(row: u64, field: u64) -> u64 {
    xxh3_64_with_seed(&row.to_le_bytes(), field)
}

criterion_group!(benches, formats);
criterion_main!(benches);
