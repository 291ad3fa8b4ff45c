#![no_main]

use oarlock_data::{CsvOptions, Format};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let options = CsvOptions {
        labels: vec!["y".into()],
        dense: vec!["price".into()],
        columns: (bytes.len() % 3 == 0)
            .then(|| ["y", "at", "price", "tags"].map(String::from).into()),
        separators: [("tags".into(), ' ')].into(),
        ..CsvOptions::default()
    };
    oarlock_fuzz::check(bytes, Format::Csv(options), "tags", "at");
});
