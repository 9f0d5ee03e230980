//! Why a command line or a configuration file was refused.

use std::path::PathBuf;
use std::{fmt, io};

/// Its text is complete. The caller prints it on stderr and exits with status 1.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The command line could not be taken apart.
    #[error("{0}; see --help")]
    Usage(String),
    #[error("cannot read the configuration file {path:?}: {cause}")]
    Unreadable { path: PathBuf, cause: io::Error },
    /// The file is not YAML or JSON, is past a limit, or is not a KubeProxyConfiguration.
    #[error("cannot load the configuration file {path:?}: {cause}")]
    Malformed { path: PathBuf, cause: String },
    /// Every value that is not allowed, one to a line.
    #[error("invalid configuration:{}", .0.iter().map(|problem| format!("\n  {problem}")).collect::<String>())]
    Invalid(Vec<Problem>),
}

/// One value that is not allowed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// The flag or the field, as the operator wrote it.
    pub setting: String,
    pub value: String,
    /// What is allowed, such as "must be greater than 0".
    pub rule: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: invalid value {:?}: {}", self.setting, self.value, self.rule)
    }
}
