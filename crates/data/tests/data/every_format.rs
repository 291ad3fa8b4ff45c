//! One data set, written in every format, gives the same rows however it is cut.

use std::sync::Arc;

use oarlock_data::*;
use parquet::basic::Compression;
use proptest::collection::vec;
use proptest::prelude::*;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::parquet_writer;
use crate::support::*;

const FIELDS: [&str; 3] = ["field0", "field1", "field2"];

/// A label, and the ids of each field.
type Row = (bool, [Vec<u64>; 3]);

fn rows(most_ids: usize) -> impl Strategy<Value = Vec<Row>> {
    let ids = || vec(prop_oneof![0..20u64, any::<u64>(), Just(u64::MAX)], 1..=most_ids);
    vec((any::<bool>(), [ids(), ids(), ids()]), 1..40)
}

fn lines(rows: &[Row], label: fn(u8) -> String, field: fn(usize, &[u64]) -> String) -> String {
    let line = |(click, fields): &Row| {
        let fields = fields.iter().enumerate().map(|(at, ids)| field(at, ids));
        label((*click).into()) + &fields.collect::<String>() + "\n"
    };
    rows.iter().map(line).collect()
}

fn each(ids: &[u64], token: impl Fn(u64) -> String) -> String {
    ids.iter().copied().map(token).collect()
}

/// The formats whose ids are their own keys.
fn with_ids(rows: &[Row]) -> Vec<(Format, String)> {
    let slot = |name: &str, kind| Slot { name: name.into(), kind };
    let mut slots = vec![slot("y", SlotKind::Label)];
    slots.extend(FIELDS.map(|name| slot(name, SlotKind::Sparse)));
    let tokens = Format::Slot { slots: slots.clone(), reversed: None };
    let lib = |dialect| Format::Libsvm { dialect, fields: None };
    let counted = |_, ids: &[u64]| format!(" {}{}", ids.len(), each(ids, |id| format!(" {id}")));
    let named = |at, ids: &[u64]| each(ids, |id| format!(" field{at}:{id}"));
    let reversed = |at, ids: &[u64]| each(ids, |id| format!(" {id}:field{at}"));
    let ffm = |at, ids: &[u64]| each(ids, |id| format!(" {at}:{id}:1"));
    let mut written = vec![
        (Format::MultiSlot(slots), lines(rows, |y| format!("1 {y}"), counted)),
        (tokens.clone(), lines(rows, |y| format!("y:{y}"), named)),
        (tokens, lines(rows, |y| format!("{y}:y"), reversed)),
        (lib(Dialect::Libffm), lines(rows, |y| y.to_string(), ffm)),
    ];
    if rows.iter().flat_map(|(_, fields)| fields).all(|ids| ids.len() == 1) {
        let sign = |y| if y == 1 { "+1" } else { "-1" }.to_owned();
        written.push((lib(Dialect::Libsvm), lines(rows, sign, |_, ids| format!(" {}:1", ids[0]))));
    }
    written
}

/// The formats whose keys are hashes.
fn with_categories(rows: &[Row], group_rows: usize) -> [(Format, Vec<u8>); 3] {
    let separators = FIELDS.map(|name| (name.to_owned(), ' ')).into();
    let csv = Format::Csv(CsvOptions { separators, ..table() });
    let header = format!("y,{}\n", FIELDS.join(","));
    let listed = |_, ids: &[u64]| format!(",{}", each(ids, |id| format!("{id} ")));
    let text = header + &lines(rows, |y| y.to_string(), listed);
    let cells = |(click, fields): &Row| {
        let ids = fields.iter().map(|ids| ids.iter().map(u64::to_string).collect());
        [vec![click.to_string()]].into_iter().chain(ids).collect()
    };
    let fields = "optional binary y (STRING); repeated int64 field0 (UINT_64); \
                  repeated binary field1 (STRING); repeated int64 field2 (UINT_64);";
    let cells: Vec<_> = rows.iter().map(cells).collect();
    let parquet = parquet_writer::write(fields, &cells, group_rows, Compression::SNAPPY);
    [
        (csv.clone(), utf16(&format!("\u{feff}{}", text.replace(',', "\t")), u16::to_le_bytes)),
        (csv, text.into()),
        (Format::Parquet(table()), parquet),
    ]
}

fn columns(rows: &[Row], key: fn(&str, u64) -> u64) -> Vec<Column> {
    let labels = Column::Floats(rows.iter().map(|&(click, _)| click.into()).collect());
    let field = |at: usize| {
        let (mut offsets, mut keys) = (vec![0], Vec::new());
        for (_, fields) in rows {
            keys.extend(fields[at].iter().map(|&id| key(FIELDS[at], id)));
            offsets.push(keys.len() as u32);
        }
        Column::Ids { offsets, keys, weights: Vec::new() }
    };
    [labels].into_iter().chain((0..FIELDS.len()).map(field)).collect()
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn any_format_and_chunk_size_gives_the_same_rows(
        rows in prop_oneof![rows(1), rows(4)], chunk_bytes in 1..300u64, per_window in 1..6u64,
        group_rows in 1..20usize, packing in 0..3usize,
    ) {
        let read = |format: &Format, bytes: Vec<u8>| {
            let (head, tail) = bytes.split_at(bytes.len() / 2);
            let packed = [[gzip(head), gzip(tail)].concat(), [zstd(head), zstd(tail)].concat(), bytes];
            let data = Data::new(&packed[packing..=packing]);
            let dataset = Arc::into_inner(data.open(format).unwrap()).unwrap();
            assert_eq!(data.inputs(format).unwrap(), dataset.inputs());
            let dataset = dataset.with_chunk_size(chunk_bytes, per_window);
            first_batch(dataset.into(), IN_ORDER).unwrap().columns
        };
        for (format, text) in with_ids(&rows) {
            prop_assert_eq!(read(&format, text.into()), columns(&rows, |_, id| id), "{:?}", format);
        }
        let hash = |name: &str, id: u64| {
            xxh3_64_with_seed(id.to_string().as_bytes(), xxh3_64(name.as_bytes()))
        };
        for (format, bytes) in with_categories(&rows, group_rows) {
            prop_assert_eq!(read(&format, bytes), columns(&rows, hash), "{:?}", format);
        }
    }
}
