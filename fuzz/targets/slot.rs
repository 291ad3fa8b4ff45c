#![no_main]

use oarlock_data::Format;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let format = Format::Slot { slots: oarlock_fuzz::slots(), reversed: None };
    oarlock_fuzz::check(bytes, format, "1", "at");
});
