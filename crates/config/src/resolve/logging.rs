//! The logging settings.

use super::Checker;
use crate::gates::is_on;
use crate::settings::kind::plain;
use crate::settings::table::*;
use crate::{FeatureGates, LogFiles, LogFormat, Logging, Severity, VModule};

impl Checker<'_> {
    pub(super) fn logging(&mut self, gates: &FeatureGates) -> Logging {
        let format = if self.choice(&LOG_FORMAT) == "json" { LogFormat::Json } else { LogFormat::Text };
        let vmodule = self.vmodule();
        if format == LogFormat::Json && !is_on(&gates.known, "LoggingBetaOptions") {
            self.refuse(&LOG_FORMAT, "needs the feature gate LoggingBetaOptions");
        }
        if format == LogFormat::Json && !vmodule.is_empty() {
            self.refuse(&VMODULE, "must be empty unless the log format is text");
        }
        for setting in [&TEXT_SPLIT, &TEXT_BUFFER, &JSON_SPLIT, &JSON_BUFFER] {
            if self.values.get(setting) != setting.kind.zero() && !is_on(&gates.known, "LoggingAlphaOptions") {
                self.refuse(setting, "needs the feature gate LoggingAlphaOptions");
            }
        }
        Logging {
            format,
            verbosity: self.non_negative(&VERBOSITY),
            vmodule,
            flush_frequency: self.period(&LOG_FLUSH),
            split_stream: self.values.is_on(if format == LogFormat::Json { &JSON_SPLIT } else { &TEXT_SPLIT }),
            files: self.log_files(),
        }
    }

    fn vmodule(&self) -> Vec<VModule> {
        let items = self.values.get(&VMODULE);
        let typed = items.as_array().into_iter().flatten().map(|item| VModule {
            file_pattern: plain(&item["filePattern"]),
            verbosity: item["verbosity"].as_u64().unwrap_or_default() as u32,
        });
        typed.collect()
    }

    fn log_files(&mut self) -> LogFiles {
        LogFiles {
            to_stderr: self.values.is_on(&LOG_TO_STDERR),
            also_to_stderr: self.values.is_on(&LOG_ALSO_TO_STDERR),
            stderr_threshold: self.stderr_threshold(),
            file: self.values.non_empty(&LOG_FILE),
            dir: self.values.non_empty(&LOG_DIR),
            max_size: Some(self.non_negative::<u64>(&LOG_MAX_SIZE) << 20).filter(|&size| size > 0),
            one_output: self.values.is_on(&LOG_ONE_OUTPUT),
            add_dir_header: self.values.is_on(&LOG_DIR_HEADER),
            skip_headers: self.values.is_on(&LOG_SKIP_HEADERS),
            skip_log_headers: self.values.is_on(&LOG_SKIP_FILE_HEADERS),
        }
    }

    fn stderr_threshold(&mut self) -> Severity {
        let text = self.values.text(&LOG_THRESHOLD).to_uppercase();
        match (text.as_str(), text.parse::<i32>()) {
            ("INFO", _) | (_, Ok(..=0)) => Severity::Info,
            ("WARNING", _) | (_, Ok(1)) => Severity::Warning,
            ("ERROR", _) | (_, Ok(2)) => Severity::Error,
            ("FATAL", _) | (_, Ok(3..)) => Severity::Fatal,
            _ => {
                self.refuse(&LOG_THRESHOLD, "must be INFO, WARNING, ERROR, FATAL or a number");
                Severity::Error
            }
        }
    }
}
