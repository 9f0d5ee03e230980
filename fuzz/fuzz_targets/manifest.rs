//! A file of manifests.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| drop(fairlead_source::fuzzing::manifest(input)));
