#![no_main]

use oarlock_data::{CsvOptions, Format};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // libFuzzer aborts on any panic, even those of the `parquet` crate that the reader catches.
    static HOOK: std::sync::Once = std::sync::Once::new();
    HOOK.call_once(|| drop(std::panic::take_hook()));
    let options = CsvOptions { labels: vec!["y".into()], ..CsvOptions::default() };
    oarlock_fuzz::check(bytes, Format::Parquet(options), "tags", "at");
});
