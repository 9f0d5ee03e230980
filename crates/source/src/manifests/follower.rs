//! Decides when to read which file, so that neither a half-written file nor a passing absence removes a Service.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::ffi::OsString;
use std::time::Duration;
use std::{fs, io};

use tokio::time::{Instant, sleep_until};

use super::folder::{Content, Folder, identity, is_manifest};
use super::watcher::{Change, Watcher};
use crate::{Resource, Sink, Status};

/// Editors move a file away before they write its successor, so a file counts as deleted only after this time.
const GRACE: Duration = Duration::from_millis(100);
/// Between looks at what gives no event: the targets of links, and the path that leads to the folder.
const LOOK_EVERY: Duration = Duration::from_secs(1);

pub struct Follower {
    folder: Folder,
    watcher: Watcher,
    sink: Sink,
    status: Status,
    /// The identity of the folder that is watched and scanned. `None` calls for both anew.
    watched: Option<(u64, u64)>,
    to_read: BTreeSet<OsString>,
    writing: BTreeSet<OsString>,
    /// Files found missing, and when that becomes final.
    leaving: BTreeMap<OsString, Instant>,
    /// The first lists wait until every file has parsed.
    holding_back: bool,
    /// The reason in `status`, `None` for fresh.
    stale: Option<&'static str>,
}

impl Follower {
    pub fn new(folder: Folder, wait_for_broken_files: bool, sink: Sink, status: Status) -> io::Result<Self> {
        Ok(Self {
            folder,
            watcher: Watcher::new()?,
            sink,
            status,
            watched: None,
            to_read: BTreeSet::new(),
            writing: BTreeSet::new(),
            leaving: BTreeMap::new(),
            holding_back: wait_for_broken_files,
            stale: Some("starting"),
        })
    }

    pub async fn run(mut self) -> io::Result<Infallible> {
        let mut next_look = Instant::now();
        loop {
            self.take_changes()?;
            let now = Instant::now();
            let due = now >= next_look;
            if due {
                next_look = now + LOOK_EVERY;
            }
            // Nothing is known of a folder that is away, so its files are neither read nor taken for deleted.
            let expiring = self.leaving.values().any(|deadline| *deadline <= now);
            match if due || expiring || self.watched.is_none() { self.look() } else { Ok(()) } {
                Ok(()) => {
                    self.read_files(now)?;
                    self.publish();
                }
                Err(error) => {
                    self.watched = None;
                    self.leaving.clear();
                    self.to_read.clear();
                    self.set_stale(Some(("folder", format!("{}: {error}", self.folder.path.display()))));
                }
            }
            let folder_moved = self.watched.is_none() && self.stale != Some("folder");
            if folder_moved || !self.to_read.is_empty() {
                tokio::task::yield_now().await;
                continue;
            }
            tokio::select! {
                ready = self.watcher.ready() => ready?,
                () = sleep_until(self.leaving.values().copied().fold(next_look, Instant::min)) => {}
            }
        }
    }

    /// Gives the names that were written to.
    fn take_changes(&mut self) -> io::Result<BTreeSet<OsString>> {
        let mut written = BTreeSet::new();
        let mut links_may_have_moved = false;
        for change in self.watcher.changes()? {
            match change {
                Change::Writing(name) if is_manifest(&name) => {
                    self.to_read.remove(&name);
                    self.leaving.remove(&name);
                    self.writing.insert(name.clone());
                    written.insert(name);
                }
                Change::Renamed { from, to } if is_manifest(&to) => {
                    // Its objects live on under the new name, and must not meet themselves there.
                    if is_manifest(&from) {
                        self.leaving.insert(from, Instant::now());
                    }
                    self.settled(to);
                }
                Change::Settled(name) if is_manifest(&name) => self.settled(name),
                // The kubelet updates a ConfigMap by renaming a link to `..data`.
                Change::Renamed { .. } => links_may_have_moved = true,
                Change::Writing(_) | Change::Settled(_) => {}
                Change::Unknown => self.watched = None,
            }
        }
        if links_may_have_moved {
            self.check_unwatched();
        }
        Ok(written)
    }

    fn settled(&mut self, name: OsString) {
        self.writing.remove(&name);
        self.to_read.insert(name);
    }

    fn check_unwatched(&mut self) {
        self.to_read.extend(self.folder.unwatched().filter(|name| self.folder.has_changed(name)).cloned());
    }

    fn look(&mut self) -> io::Result<()> {
        let found = Some(identity(&fs::metadata(&self.folder.path)?));
        if found != self.watched {
            self.watcher.watch(&self.folder.path)?;
            self.writing.clear();
            // A stamp cannot tell two writes within one tick of the clock apart, so everything is read.
            self.to_read = self.folder.names()?;
            self.watched = found;
        } else if Watcher::SEES_CHANGES {
            self.check_unwatched();
        } else {
            self.to_read.extend(self.folder.names()?.into_iter().filter(|name| self.folder.has_changed(name)));
        }
        Ok(())
    }

    fn read_files(&mut self, now: Instant) -> io::Result<()> {
        let expired = self.leaving.iter().filter(|(_, deadline)| **deadline <= now).map(|(name, _)| name.clone());
        let mut names = std::mem::take(&mut self.to_read);
        names.extend(expired);
        for name in names {
            let content = self.folder.read(&name);
            // A writer that began meanwhile has left an event by now, and its close will bring us back.
            if self.take_changes()?.contains(&name) || self.writing.contains(&name) {
                if self.holding_back {
                    self.folder.apply(&name, Content::Unreadable(io::Error::other("it is being written")));
                }
                continue;
            }
            // An empty file may be one that its writer has only just created.
            let doubtful = match &content {
                Content::Missing => true,
                Content::Bytes(_, bytes) => bytes.is_empty(),
                Content::Unreadable(_) => false,
            };
            if doubtful && *self.leaving.entry(name.clone()).or_insert(Instant::now() + GRACE) > now {
                continue;
            }
            self.leaving.remove(&name);
            self.folder.apply(&name, content);
        }
        Ok(())
    }

    fn publish(&mut self) {
        if self.holding_back && !self.leaving.is_empty() {
            return;
        }
        if self.holding_back
            && let Some(file) = self.folder.never_parsed()
        {
            let detail = format!("the kernel's rules stay as they are until {} is mended or removed", file.display());
            return self.set_stale(Some(("broken_file", detail)));
        }
        self.holding_back = false;
        self.folder.store.flush(&self.sink, &self.status);
        self.set_stale(None);
    }

    fn set_stale(&mut self, stale: Option<(&'static str, String)>) {
        let reason = stale.as_ref().map(|(reason, _)| *reason);
        if std::mem::replace(&mut self.stale, reason) != reason {
            for resource in Resource::ALL {
                match &stale {
                    Some((reason, detail)) => self.status.fault(resource, reason, detail.clone()),
                    None => self.status.fresh(resource),
                }
            }
        }
    }
}
