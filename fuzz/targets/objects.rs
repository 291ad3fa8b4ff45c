#![no_main]

use oarlock_data::{CsvOptions, Format};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let vectors = [("v".into(), 2)].into();
    let options = CsvOptions { labels: vec!["y".into()], vectors, ..CsvOptions::default() };
    oarlock_fuzz::check(bytes, Format::Objects(options), "tags", "at");
});
