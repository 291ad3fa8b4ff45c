//! Folders as Spark, Hive and their like leave them.

use std::fs;

use oarlock_data::*;
use parquet::basic::Compression;

use crate::parquet_writer::write;
use crate::support::*;

fn folder(files: &[(&str, &[u8])]) -> Data {
    let data = Data::new(&[] as &[&str]);
    for (name, bytes) in files {
        fs::create_dir_all(data.path(name).parent().unwrap()).unwrap();
        fs::write(data.path(name), bytes).unwrap();
    }
    data
}

#[test]
fn partition_folders_give_columns_and_side_files_give_nothing() {
    let format = Format::Csv(CsvOptions { sparse: Some(names(&["a", "city"])), ..table() });
    let expected = Data::new(&["a,city,y\n5,New York/NY,1\n5,,0"]).read(&format).unwrap();
    let parquet = write("optional int64 a;", &[vec![vec!["5".into()]]], 1, Compression::SNAPPY);
    for part in [&b"a\n5"[..], &parquet] {
        let data = folder(&[
            ("city=New%20York%2FNY/y=1/part-0", part),
            ("city=New%20York%2FNY/y=1/part-1._COPYING_", b"a\n6"),
            ("city=__HIVE_DEFAULT_PARTITION__/y=0/part-0", part),
            ("schema.pbtxt", b"feature {"),
        ]);
        assert_eq!(data.read(&format).unwrap(), expected);
    }
}

#[test]
fn a_table_with_a_log_is_refused_by_name() {
    for (log, part, kind) in [
        ("_delta_log/0.json", "day=1/part-0", "Delta Lake"),
        ("metadata/v1.metadata.json", "data/part-0", "Iceberg"),
    ] {
        let data = folder(&[(log, b"{}"), (part, b"a,y\n1,1")]);
        for pattern in ["", "*/part-*", part.split('/').next().unwrap()] {
            assert_bad_setting(Files::open(&[data.path(pattern)], 0), kind);
        }
        Files::open(&[data.path(part)], 0).unwrap();
    }
}

#[test]
fn only_a_folder_that_is_not_there_is_late() {
    let data = folder(&[]);
    std::os::unix::fs::symlink("loop", data.path("loop")).unwrap();
    assert!(Access::default().list(&data.path("later/0000")).unwrap().is_empty());
    assert_bad_data(Access::default().list(&data.path("loop/0000")), "cannot read");
}

#[test]
fn hdfs_is_listed_once_for_a_folder_whatever_its_group() {
    let data = folder(&[]);
    let line = |name| format!("-rw-r--r--   3 ann Domain Users   12 2024-01-31 13:45 /d/{name}\\n");
    let (calls, lines) = (data.path("calls"), line("a 1") + &line("b"));
    let hdfs_list = format!("echo >> {}; printf -- '{lines}'; true", calls.display());
    let patterns = ["hdfs:/d/a 1".into(), "hdfs:/d/b".into()];
    assert_eq!(Access { hdfs_list, ..Access::default() }.resolve(&patterns).unwrap(), patterns);
    assert_eq!(fs::read(calls).unwrap().len(), 1);
}
