use std::fs;
use std::ops::Range;
use std::sync::Arc;

use oarlock_data::*;
use parquet::basic::Compression;
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterVersion};
use proptest::prelude::*;

use crate::parquet_writer::{write, write_with};
use crate::support::*;

/// Written by pyarrow: the first with dictionaries, Snappy and two row groups, and the second with
/// version 2 pages, delta encodings, zstd and INT96 times.
const TYPES: [&[u8]; 2] =
    [include_bytes!("../files/types.parquet"), include_bytes!("../files/types-v2.parquet")];
const TYPES_AS_CSV: &str = r#"y,text,dictionary,i8,u32,u64,f32,f64,money,day,at,raw,uuid,tags,ids,user.age,nothing
1,"Zoë, ""Z""",68e12345,-1,4294967295,18446744073709551615,0.1,-1.5,-0.05,2024-01-31,2024-01-31 13:45:00,ff00,00000000-0000-0000-0000-0000000000ff,a|b,1,31,
0,,b,,0,9223372036854775808,3,,12.50,1969-12-31,2024-01-31 00:00:00.250,ok,,,2|3,,
1,"two
lines",,7,,,,1000000000000000,,,,,,,4,,
"#;

fn labelled(rows: impl IntoIterator<Item = (&'static str, usize)>, codec: Compression) -> Vec<u8> {
    let row = |(y, id): (&str, usize)| vec![vec![y.to_owned()], vec![id.to_string()]];
    let rows: Vec<_> = rows.into_iter().map(row).collect();
    write("optional binary y (STRING); optional int64 id;", &rows, usize::MAX, codec)
}

#[test]
fn every_type_reads_as_its_csv_does() {
    let separators = [("tags".into(), '|'), ("ids".into(), '|')].into();
    let csv = Format::Csv(CsvOptions { separators, ..table() });
    let expected = Data::new(&[TYPES_AS_CSV]).read(&csv).unwrap();
    let format = Format::Parquet(table());
    for file in [TYPES[0], TYPES[1], &gzip(TYPES[0])] {
        let data = Data::new(&[file]);
        assert_eq!(data.inputs(&format).unwrap(), Data::new(&[TYPES_AS_CSV]).inputs(&csv).unwrap());
        assert_eq!(data.read(&format).unwrap(), expected);
    }
}

#[test]
fn a_spark_folder_is_read_whatever_its_codecs() {
    let codecs = [
        Compression::UNCOMPRESSED,
        Compression::SNAPPY,
        Compression::GZIP(Default::default()),
        Compression::BROTLI(Default::default()),
        Compression::ZSTD(Default::default()),
        Compression::LZ4_RAW,
    ];
    let mut parts = codecs.map(|codec| labelled([("yes", 1), ("no", 2)], codec)).to_vec();
    parts.insert(0, labelled([], Compression::SNAPPY));
    let data = Data::new(&parts);
    fs::write(data.path("_SUCCESS"), "").unwrap();
    fs::write(data.path(".part-0.crc"), "crc\0").unwrap();
    let batch = data.read(&Format::Parquet(table())).unwrap();
    assert_eq!(floats(&batch, 0), [1.0, 0.0].repeat(6));
}

#[test]
fn one_sorted_row_group_is_cut_into_lanes_and_mixed() {
    let rows = (0..40_000).map(|id| (if id < 20_000 { "0" } else { "1" }, id));
    let data = Data::new(&[labelled(rows, Compression::SNAPPY)]);
    let dataset = data.open(&Format::Parquet(table())).unwrap();
    for lane in 0..4 {
        let plan = LanePlan { lane, lanes: 4, batch_size: 1000, shuffle: true, ..IN_ORDER };
        let clicks: f32 = floats(&first_batch(dataset.clone(), plan).unwrap(), 0).iter().sum();
        assert!((400.0..600.0).contains(&clicks), "{clicks}");
    }
}

#[test]
fn every_window_of_a_sorted_file_has_its_share_of_each_label() {
    let rows = (0..64_000).map(|id| (if id < 48_000 { "0" } else { "1" }, id));
    let data = Data::new(&[labelled(rows, Compression::SNAPPY)]);
    let files = Files::open(&[data.path("")], 0).unwrap();
    let features = Features::fit(&Format::Parquet(table()), &files, 1).unwrap();
    let dataset = Dataset::new(files, &features, Labels::Required).unwrap();
    // Windows of 16 chunks, as in large data, with 100 rows of the least nominal size in each.
    let dataset = Arc::new(dataset.with_chunk_size(3200, 16));
    for lane in 0..4 {
        let plan = LanePlan { lane, lanes: 4, batch_size: 1600, shuffle: true, ..IN_ORDER };
        let batches = rest_of_epoch(&dataset, plan, Cursor::default());
        let clicks = batches.iter().map(|(_, batch)| floats(batch, 0).iter().sum::<f32>());
        assert_eq!(Vec::from_iter(clicks), [[400.0; 10].as_slice(), &[0.0]].concat());
    }
}

#[test]
fn a_column_that_is_not_used_is_not_read() {
    let row = |id: usize| {
        vec![vec![(id % 2).to_string()], vec![format!("note {id}")], vec![id.to_string()]]
    };
    let fields = "optional int64 y; optional binary note (STRING); optional int64 id;";
    let mut file = write(fields, &Vec::from_iter((0..50).map(row)), 50, Compression::UNCOMPRESSED);
    let sound = file.clone();
    let length = memchr::memmem::find(&file, b"note 7").unwrap() - 4;
    file[length..length + 4].fill(0x7f);
    let data = Data::new(&[file]);
    assert_bad_data(data.read(&Format::Parquet(table())), "truncated or damaged");
    let format = Format::Parquet(CsvOptions { ignore: names(&["note"]), ..table() });
    assert_eq!(data.read(&format).unwrap(), Data::new(&[sound]).read(&format).unwrap());
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn lanes_read_each_row_once_whatever_the_pages(
        (group_rows, page_rows) in (1..900usize, 1..40usize), dictionary_bytes in 1..2000usize,
        is_indexed: bool, is_version_2: bool,
        (chunk_bytes, per_window, lanes) in (1..3000u64, 1..9u64, 1..6u32), shuffle: bool,
    ) {
        let row = |id: usize| {
            let tags = (0..id * id % 5).map(|tag| format!("t{}", (id + tag) % 90));
            let maybe = Vec::from_iter((!id.is_multiple_of(7)).then(|| format!("a,{}", id % 13)));
            vec![vec![id.to_string()], tags.collect(), maybe]
        };
        let properties = WriterProperties::builder()
            .set_writer_version([WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0][is_version_2 as usize])
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(!is_indexed)
            .set_dictionary_page_size_limit(dictionary_bytes)
            .set_write_batch_size(page_rows)
            .set_data_page_row_count_limit(page_rows);
        let fields = "optional int64 y; repeated binary tags (STRING); optional binary a (STRING);";
        let rows = Vec::from_iter((0..600).map(row));
        let data = Data::new(&[write_with(fields, &rows, group_rows, properties.build())]);
        let mut recipe = Recipe::from(Format::Parquet(table()));
        recipe.extras.task = Task::Regression;
        let files = data.files().unwrap();
        let features = recipe.fit(&files, 1).unwrap();
        let open = |files| Dataset::new(files, &features, Labels::Required).unwrap();
        let each_row = |dataset: Dataset, lanes| {
            let dataset = Arc::new(dataset);
            let plan = |lane| LanePlan { lane, lanes, batch_size: 1, shuffle, ..IN_ORDER };
            let batches = (0..lanes).flat_map(|lane| rest_of_epoch(&dataset, plan(lane), Cursor::default()));
            let mut rows: Vec<_> = batches.map(|(_, batch)| batch).filter(|batch| batch.rows > 0).collect();
            rows.sort_by_key(|batch| floats(batch, 0)[0] as u32);
            rows
        };
        let in_place = each_row(open(files.clone()).with_chunk_size(chunk_bytes, per_window), lanes);
        prop_assert_eq!(in_place.len(), rows.len());
        prop_assert_eq!(in_place, each_row(open(files.spooled().unwrap()), 1));
    }
}

#[test]
fn shuffled_rows_of_tables_and_text_keep_their_own_cells_and_faults() {
    let cell = |id: usize, column: usize| match column {
        0 if id % 17 == 3 => "none".to_owned(),
        0 => id.to_string(),
        1 => format!("{}", id as f64 / 8.0),
        _ => {
            ["", "abcdefgh", "1200.00", "Zoë", " padded ", "[a b]", "a_longer_word"][id % 7].into()
        }
    };
    let cells = |id| Vec::from_iter((0..3).map(|column| cell(id, column)));
    let text = |ids: Range<usize>| {
        format!("y,x,a\n{}", String::from_iter(ids.map(|id| cells(id).join(",") + "\n")))
    };
    let parquet = |ids: Range<usize>| {
        let values = |cell: String| Vec::from_iter(Some(cell).filter(|cell| !cell.is_empty()));
        let rows = Vec::from_iter(ids.map(|id| cells(id).into_iter().map(values).collect()));
        let fields = "optional binary y (STRING); optional double x; optional binary a (STRING);";
        write(fields, &rows, 70, Compression::SNAPPY)
    };
    let mut recipe = Recipe::from(Format::Csv(CsvOptions { dense: names(&["x"]), ..table() }));
    recipe.extras.task = Task::Regression;
    let clean = Data::new(&[text(0..500)]);
    let features = recipe.fit(&clean.files().unwrap(), 1).unwrap();
    let each_row = |data: &Data, batch_size| {
        let dataset = Dataset::new(data.files().unwrap(), &features, Labels::Required).unwrap();
        let plan = LanePlan { batch_size, shuffle: true, ..SKIPPING };
        let (mut rows, mut skipped) = (Vec::new(), 0);
        for (_, batch) in rest_of_epoch(&dataset.into(), plan, Cursor::default()) {
            let Column::Ids { offsets, keys, .. } = &batch.columns[3] else { panic!() };
            let keys = offsets.windows(2).map(|at| keys[at[0] as usize..at[1] as usize].to_vec());
            let numbers = floats(&batch, 0).iter().zip(floats(&batch, 1));
            rows.extend(numbers.zip(keys).map(|((&id, &x), keys)| (id as u32, x, keys)));
            skipped += batch.skipped;
        }
        rows.sort_by_key(|row| row.0);
        (rows, skipped)
    };
    let mixed = Data::new(&[parquet(0..200), text(200..230).into(), parquet(230..500)]);
    let wanted = each_row(&clean, 1);
    assert_eq!((wanted.0.len(), wanted.1), (470, 30));
    assert_eq!(each_row(&mixed, 64), wanted);
}

#[test]
fn mistakes_are_explained() {
    let data = Data::new(&[labelled([("1", 1), ("two\nlines", 2)], Compression::SNAPPY)]);
    assert_bad_data(data.read(&Format::Parquet(table())), "part-0:2: column `y`: expected 0/1");
    assert_bad_data(data.read(&ids_only()), "needs `data.format = \"parquet\"`");
    let text = Data::new(&["y,a\n1,1"]).read(&Format::Parquet(table()));
    assert_bad_data(text, "is not a Parquet file");
    let dense = Format::Parquet(CsvOptions { dense: names(&["ids"]), ..table() });
    assert_bad_data(Data::new(&TYPES).read(&dense), "column `ids`: expected one number");
}

#[test]
fn damage_to_any_byte_gives_rows_or_an_error() {
    let data = Data::new(&[""]);
    let mut refused = 0;
    let row = |id: usize| vec![vec![(id % 2).to_string()], vec![id.to_string(); id % 3]];
    let paged =
        WriterProperties::builder().set_write_batch_size(4).set_data_page_row_count_limit(4);
    let rows = Vec::from_iter((0..16).map(row));
    let indexed = write_with("optional int64 y; repeated int64 ids;", &rows, 16, paged.build());
    for file in [TYPES[0], TYPES[1], &indexed] {
        for (at, byte) in (0..file.len()).zip([0xff, 0x00, 0x7f, 0x19, 0x03].into_iter().cycle()) {
            fs::write(data.path("part-0"), [&file[..at], &[byte], &file[at + 1..]].concat())
                .unwrap();
            let read = data.open(&Format::Parquet(table())).and_then(|dataset| {
                // The second lane has to find its way into each row group.
                let dataset = Arc::into_inner(dataset).unwrap().with_chunk_size(100, 100);
                first_batch(dataset.into(), LanePlan { lane: 1, lanes: 2, ..SKIPPING })
            });
            refused += usize::from(read.is_err());
        }
        let cut = Data::new(&[&file[..file.len() - 1]]);
        assert_bad_data(cut.files(), "part-0: the Parquet file is truncated or damaged");
    }
    assert!(refused > 1000, "{refused}");
}
