#![no_main]

use oarlock_data::Sample;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    oarlock_fuzz::with_files(bytes, |files| {
        if let Ok(sample) = Sample::draw(&files, (bytes.len() % 2 == 0).then_some("y"), 1) {
            assert!(sample.rows.iter().all(|row| row.len() == sample.columns.len()));
        }
    });
});
