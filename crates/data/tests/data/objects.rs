//! JSON lines, TFRecord and lists of numbers.

use oarlock_data::*;
use parquet::basic::Compression;

use crate::parquet_writer::write;
use crate::support::*;

/// The rows of [`CLEAN`], written by TensorFlow.
const RECORDS: &[u8] = include_bytes!("../files/examples.tfrecord");
const CLEAN: &str = "city,tags,vector,y\nZoë,-7|8,0.1 2,1\n,9,1.5 -3,0\nOslo,,,1\n";

fn options() -> CsvOptions {
    let (separators, vectors) = ([("tags".into(), '|')].into(), [("vector".into(), 2)].into());
    CsvOptions { sparse: Some(names(&["city", "tags"])), separators, vectors, ..table() }
}

#[test]
fn objects_records_and_parquet_give_the_batch_of_their_csv() {
    let expected = Data::new(&[CLEAN]).read(&Format::Csv(options())).unwrap();
    assert_eq!(floats(&expected, 1), [-1.0, 0.0, 0.0, -1.0, 0.0, 0.0]);
    let lines = r#"{"city": "Zo\u00eb", "tags": [-7, 8.0], "vector": [0.1, 2], "y": true}
{"Y": 0, "city": NaN, "tags": "9", "vector": [1.5, -3], "other": {"a": [{"b": "NaN \" "}]}}
{"city": "Oslo", "tags": [], "y": 1}"#;
    for file in [lines.as_bytes(), RECORDS, &gzip(RECORDS)] {
        assert_eq!(Data::new(&[file]).read(&Format::Objects(options())).unwrap(), expected);
    }
    let cells = |row: &str| {
        Vec::from_iter(row.split(',').map(|cell| {
            Vec::from_iter(cell.split(['|', ' ']).filter(|it| !it.is_empty()).map(str::to_owned))
        }))
    };
    let fields = "optional binary city (STRING); repeated int64 tags; repeated binary vector; optional int64 y;";
    let rows = Vec::from_iter(CLEAN.lines().skip(1).map(cells));
    let parquet = Data::new(&[write(fields, &rows, 2, Compression::SNAPPY)]);
    assert_eq!(parquet.read(&Format::Parquet(options())).unwrap(), expected);
}

#[test]
fn spark_s_vectors_may_be_sparse() {
    let lines = r#"{"v": {"type": 1, "values": [1, 2, 3]}, "y": 1}
{"v": {"type": 0, "size": 3, "indices": [1], "values": [5]}, "y": 0}"#;
    let options = CsvOptions { vectors: [("v".into(), 3)].into(), ..table() };
    let clean = Data::new(&["v,y\n[1 2 3],1\n\"[0, 5, 0]\",0"]).read(&Format::Csv(options.clone()));
    assert_eq!(Data::new(&[lines]).read(&Format::Objects(options)).unwrap(), clean.unwrap());
}

#[test]
fn mistakes_are_explained() {
    let read = |file: &[u8]| Data::new(&[file]).read(&Format::Objects(table()));
    assert_bad_data(read(b"{\"a\": 1, \"y\": 1}\n{\"a\": 1,"), "part-0:2: expected a JSON object");
    assert_bad_data(read(b"[\n{\"a\": 1, \"y\": 1}\n]"), "is one JSON document");
    assert_bad_data(read(b"a,y\n1,1"), "is neither JSON lines nor TFRecord");
    assert_bad_data(read(&RECORDS[..RECORDS.len() - 1]), "record 3 is truncated or damaged");
    let short = Data::new(&[CLEAN.replace("1.5 -3", "1.5")]).read(&Format::Csv(options()));
    assert_bad_data(short, "part-0:3: column `vector`: expected a list of 2 finite numbers");
}
