//! How fresh the source is, and what it has left out.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use fairlead_core::ObjectKey;
use parking_lot::Mutex;

use crate::Resource;

/// A live view of a source, cheap to clone.
#[derive(Clone)]
pub struct Status {
    report: Arc<Mutex<Report>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    /// Has all four resources.
    pub resources: BTreeMap<Resource, Freshness>,
    /// Objects that cannot be used as they stand, each with the reason.
    pub skipped: BTreeMap<(Resource, ObjectKey), String>,
    pub broken_files: BTreeMap<PathBuf, BrokenFile>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Freshness {
    /// Why the resource may be out of date. `None` when it is fresh.
    pub stale: Option<Staleness>,
    /// When it last turned fresh or stale.
    pub since: SystemTime,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Staleness {
    /// One word, as in the `reason` label of the faults metric. It is `starting` before the first list.
    pub reason: &'static str,
    pub detail: String,
}

/// A manifest that does not parse.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BrokenFile {
    /// The line and the cause.
    pub reason: String,
    /// It has not parsed since the process started, so its objects are unknown, and not merely old.
    pub never_parsed: bool,
}

impl Report {
    /// Skipped objects and broken files do not count against it.
    pub fn is_fresh(&self) -> bool {
        self.resources.values().all(|resource| resource.stale.is_none())
    }
}

impl Status {
    pub(crate) fn new() -> Self {
        let starting = Freshness {
            stale: Some(Staleness { reason: "starting", detail: "the first list has not arrived".into() }),
            since: SystemTime::now(),
        };
        let resources = Resource::ALL.into_iter().map(|resource| (resource, starting.clone())).collect();
        let report = Report { resources, skipped: BTreeMap::new(), broken_files: BTreeMap::new() };
        Self { report: Arc::new(Mutex::new(report)) }
    }

    pub fn report(&self) -> Report {
        self.report.lock().clone()
    }
}
