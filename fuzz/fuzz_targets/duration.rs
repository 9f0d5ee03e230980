//! A duration, which must survive being printed.

#![no_main]

use fairlead_config::{format_duration, parse_duration};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Some(nanoseconds) = parse_duration(text) {
        assert_eq!(parse_duration(&format_duration(nanoseconds)), Some(nanoseconds));
    }
});
