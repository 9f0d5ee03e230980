//! A proxy binary in one of its modes.

use anyhow::{Context, Result, ensure};
use fairlead_testbed::{Host, Program};

pub struct Contender {
    pub label: String,
    pub program: Program,
    pub mode: String,
    pub version: String,
}

impl Contender {
    /// Each is `BINARY:MODE`.
    pub fn parse_all(specs: &[String]) -> Result<Vec<Self>> {
        let host = Host::new("enquiry");
        specs.iter().map(|spec| Self::parse(spec, &host)).collect()
    }

    fn parse(spec: &str, host: &Host) -> Result<Self> {
        let (binary, mode) = spec.rsplit_once(':').with_context(|| format!("{spec:?} is not BINARY:MODE"))?;
        let (name, path) = match binary {
            "go" => ("Go kube-proxy", Program::go().path),
            "fairlead" => (binary, std::env::current_exe()?.with_file_name(binary)),
            _ => (binary, std::path::absolute(binary)?),
        };
        ensure!(path.is_file(), "there is no proxy at {}", path.display());
        let mut program = Program::fairlead(path);
        let ask = |flag| program.on(host).flag(flag).run().1;
        let (help, version) = (ask("--help"), ask("--version"));
        program.is_go = !help.contains("--manifests");
        Ok(Self { label: format!("{name}, {mode}"), program, mode: mode.into(), version: version.trim().into() })
    }
}
