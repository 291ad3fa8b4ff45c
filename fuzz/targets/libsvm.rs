#![no_main]

use oarlock_data::{Dialect, Format};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let format = Format::Libsvm { dialect: Dialect::Libsvm, fields: None };
    oarlock_fuzz::check(bytes, format, "field0", "qid");
});
