//! Lists, in protobuf and JSON.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| fairlead_fuzz::check_stream(input, fairlead_source::fuzzing::list));
