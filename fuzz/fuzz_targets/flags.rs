//! A command line, one argument a line. Parsing acts on nothing.

#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    // `--config` would read a file that the fuzzer has named.
    let arguments = text.lines().filter(|argument| !argument.trim_start_matches('-').starts_with("config"));
    if let Err(error) = fairlead_config::parse(["kube-proxy"].into_iter().chain(arguments), |_| None) {
        assert!(!error.to_string().is_empty());
    }
});
