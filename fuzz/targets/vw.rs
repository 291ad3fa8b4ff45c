#![no_main]

use oarlock_data::Format;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    oarlock_fuzz::check(bytes, Format::Vw { namespaces: None, ignore: Vec::new() }, "tags", "tag");
});
