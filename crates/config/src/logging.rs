//! The effective logging settings.

use std::path::PathBuf;
use std::time::Duration;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Logging {
    pub format: LogFormat,
    pub verbosity: u32,
    /// The first pattern that matches a source file decides.
    pub vmodule: Vec<VModule>,
    pub flush_frequency: Duration,
    /// Errors go to stderr and everything else to stdout. Taken from the active format's options.
    pub split_stream: bool,
    pub files: LogFiles,
}

impl Default for Logging {
    fn default() -> Self {
        Self {
            format: LogFormat::Text,
            verbosity: 0,
            vmodule: Vec::new(),
            flush_frequency: Duration::from_secs(5),
            split_stream: false,
            files: LogFiles::default(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VModule {
    /// A glob for a source file's name without its extension.
    pub file_pattern: String,
    pub verbosity: u32,
}

/// klog's flags for files and headers, with klog's meanings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogFiles {
    /// `--logtostderr`. While it is true, which is the default, no file is written.
    pub to_stderr: bool,
    /// `--alsologtostderr`
    pub also_to_stderr: bool,
    /// `--stderrthreshold`: beside files, lines of this severity and above also go to stderr.
    pub stderr_threshold: Severity,
    /// `--log-file`, which beats `dir`.
    pub file: Option<PathBuf>,
    /// `--log-dir`
    pub dir: Option<PathBuf>,
    /// `--log-file-max-size`, in bytes. `None` is no limit.
    pub max_size: Option<u64>,
    /// `--one-output`: in `dir`, a line goes to its own severity's file only.
    pub one_output: bool,
    /// `--add-dir-header`
    pub add_dir_header: bool,
    /// `--skip-headers`
    pub skip_headers: bool,
    /// `--skip-log-headers`
    pub skip_log_headers: bool,
}

impl Default for LogFiles {
    fn default() -> Self {
        Self {
            to_stderr: true,
            also_to_stderr: false,
            stderr_threshold: Severity::Error,
            file: None,
            dir: None,
            max_size: Some(1800 << 20),
            one_output: false,
            add_dir_header: false,
            skip_headers: false,
            skip_log_headers: false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Info,
    Warning,
    Error,
    Fatal,
}
