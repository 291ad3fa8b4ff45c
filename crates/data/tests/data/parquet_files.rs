use std::fs;

use oarlock_data::*;
use parquet::basic::Compression;

use crate::parquet_writer::write;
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
    for file in TYPES {
        for (at, byte) in (0..file.len()).zip([0xff, 0x00, 0x7f, 0x19, 0x03].into_iter().cycle()) {
            fs::write(data.path("part-0"), [&file[..at], &[byte], &file[at + 1..]].concat())
                .unwrap();
            refused += usize::from(data.files().is_err());
        }
        let cut = Data::new(&[&file[..file.len() - 1]]);
        assert_bad_data(cut.files(), "part-0: the Parquet file is truncated or damaged");
    }
    assert!(refused > 1000, "{refused}");
}
