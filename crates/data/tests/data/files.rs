use std::fs;

use oarlock_data::*;

use crate::support::*;

#[test]
fn folders_and_globs_are_sorted_and_skip_hidden_files() {
    let data = Data::new(&[""; 0]);
    fs::create_dir_all(data.path("runs [old]/day")).unwrap();
    for (name, text) in
        [("b", "1 2"), ("a", "1 1"), ("day/c", "1 3"), ("_SUCCESS", "x"), (".a", "x")]
    {
        fs::write(data.path("runs [old]").join(name), text).unwrap();
    }
    for pattern in ["runs [old]", "runs [old]/*", "runs [old]/**/*"] {
        let files = Files::open(&[data.path(pattern)], 0).unwrap();
        let features = Features::fit(&ids_only(), &files, 1).unwrap();
        let dataset = Dataset::new(files, &features, Labels::Required).unwrap();
        assert_eq!(keys(&first_batch(dataset.into(), IN_ORDER).unwrap(), 0), [1, 2, 3]);
    }
}

#[test]
fn a_glob_enters_only_the_hidden_folders_that_it_names() {
    let data = Data::new(&[""; 0]);
    let [done, unfinished] = ["log/day/a.csv", "log/_temporary/a.csv"].map(|name| data.path(name));
    for file in [&done, &unfinished] {
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, "").unwrap();
    }
    for (pattern, found) in [
        ("log/*/*.csv", &done),
        ("**/*.csv", &done),
        ("*/_temporary/*", &unfinished),
        ("log/_*/a.csv", &unfinished),
    ] {
        let files = Access::default().resolve(&[data.path(pattern)]).unwrap();
        assert_eq!(files, std::slice::from_ref(found), "{pattern}");
    }
}

#[test]
fn a_pattern_must_match() {
    let data = Data::new(&[""; 0]);
    assert_bad_setting(data.files(), "no data file matches");
    assert_bad_setting(Files::open(&[data.path("*.txt")], 0), "*.txt`; check the path");
    assert_bad_setting(Files::open(&[data.path("[a")], 0), "not a valid glob");
}

#[test]
fn archives_may_be_concatenated() {
    let skippable = b"\x50\x2a\x4d\x18\x01\0\0\0x".to_vec();
    let data = Data::new(&[
        [gzip("1 1\n1 "), gzip("2\n")].concat(),
        gzip("\u{feff}1 3"),
        [skippable, zstd("1 4\n1"), zstd(" 5")].concat(),
    ]);
    assert_eq!(keys(&data.read(&ids_only()).unwrap(), 0), [1, 2, 3, 4, 5]);
}

#[test]
fn a_truncated_archive_is_refused() {
    let text: String = (0..5000).map(|id| format!("1 {id}\n")).collect();
    for (kind, whole) in [("gzip", gzip(&text)), ("zstd", zstd(&text))] {
        for kept in [4, 12, whole.len() / 2, whole.len() - 1] {
            let expected = format!("part-0: the {kind} archive is truncated");
            assert_bad_data(Data::new(&[&whole[..kept]]).files(), &expected);
        }
    }
}

#[test]
fn the_cache_limit_covers_all_files() {
    let data = Data::new(&[gzip("1 1\n"), gzip("1 2\n")]);
    let open = |limit| Files::open(&[data.path("")], limit).unwrap();
    assert!(!open(100).is_streamed());
    let access = Access { cache_limit: 7, ..Access::default() };
    assert_bad_setting(open(7).cached(&access), "`data.cache_limit` (7 bytes)");
}

#[test]
fn utf16_and_bare_returns_are_converted() {
    let data = Data::new(&[
        utf16("\u{feff}1 1\r\n", u16::to_le_bytes),
        utf16("1 2", u16::to_le_bytes),
        gzip(utf16("\u{feff}1 3\r1 4", u16::to_be_bytes)),
        "\u{feff}1 5\r1 6\r".into(),
    ]);
    assert_eq!(keys(&data.read(&ids_only()).unwrap(), 0), [1, 2, 3, 4, 5, 6]);
}

#[test]
fn what_is_not_text_is_named() {
    let cases: [(&[u8], &str); 5] = [
        (b"\xff\xfe\0\x001\0\0\0", "UTF-32"),
        (b"\xfd7zXZ\0", "xz"),
        (b"PK\x03\x04", "a spreadsheet"),
        (&gzip(zstd("1 1")), "compressed twice"),
        (b"PAR1\x15\x04", "the Parquet file is truncated"),
    ];
    for (bytes, cause) in cases {
        assert_bad_data(Data::new(&[bytes]).files(), cause);
    }
}

#[test]
fn a_line_may_reach_the_limit_but_not_pass_it() {
    let data = |bytes: usize| Data::new(&[format!("1 1\n1 2{}\n1 3\n", " ".repeat(bytes - 3))]);
    assert_eq!(data(4 << 20).read(&ids_only()).unwrap().rows, 3);
    let too_long = data((4 << 20) + 1).read(&ids_only());
    assert_bad_data(too_long, "part-0:2: the line is longer than the limit of 4 MiB");
}

#[test]
fn a_file_may_not_change_size() {
    let data = Data::new(&["1 1\n1 2\n"]);
    let dataset = data.open(&ids_only()).unwrap();
    for text in ["1 1\n", "1 1\n1 2\n1 3\n"] {
        fs::write(data.path("part-0"), text).unwrap();
        assert_bad_data(first_batch(dataset.clone(), IN_ORDER), "part-0 changed size");
    }
}

#[test]
fn the_fingerprint_follows_contents_alone() {
    let fingerprint = |texts: &[&[u8]]| Data::new(texts).open(&ids_only()).unwrap().fingerprint();
    let original = fingerprint(&[b"1 1", b"1 2"]);
    assert_eq!(original, fingerprint(&[b"1 1", &gzip("1 2")]));
    assert_ne!(original, fingerprint(&[b"1 2", b"1 1"]));
    assert_ne!(original, fingerprint(&[b"1 1", b"1 3"]));
}

#[test]
fn line_numbers_are_right_in_shuffled_order() {
    let line = |number| if number % 97 == 0 { format!("1 x{number}\n") } else { "1 1\n".into() };
    let data = Data::new(&[(1..20_000).map(line).collect::<String>()]);
    let plan = LanePlan { batch_size: 50, shuffle: true, ..SKIPPING };
    let batches = rest_of_epoch(&data.open(&ids_only()).unwrap(), plan, Cursor::default());
    assert_eq!(batches.iter().map(|(_, batch)| batch.skipped).sum::<u64>(), 20_000 / 97);
    for message in batches.into_iter().filter_map(|(_, batch)| batch.bad_row) {
        let number = message.rsplit_once("`x").unwrap().1.trim_end_matches('`');
        assert!(message.contains(&format!("part-0:{number}: ")), "{message}");
    }
}
