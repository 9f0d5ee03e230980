//! A configuration file. What `--write-config-to` makes of a valid one must be valid too.

#![no_main]

use std::io::Write;

use fairlead_config::{Action, Error, parse};

fn rewrite(contents: &[u8]) -> Result<String, Error> {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(contents).unwrap();
    let config = format!("--config={}", file.path().display());
    match parse(["kube-proxy", &config, "--write-config-to=unused"], |_| None)?.action {
        Action::WriteConfig { document, .. } => Ok(document),
        other => panic!("expected a document, and got {other:?}"),
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Ok(document) = rewrite(input) {
        rewrite(document.as_bytes()).unwrap_or_else(|error| panic!("{error}\n{document}"));
    }
});
