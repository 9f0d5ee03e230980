//! A thread that hears of other writers' changes to our tables.

use std::convert::Infallible;
use std::sync::Arc;
use std::thread;

use fairlead_core::{Family, PerFamily};
use fairlead_netlink::nftables::{Monitor, Notification, Writer};
use parking_lot::Mutex;

use super::names::CLIENTS;
use crate::{Error, Observer, kernel_family};

#[derive(Clone, Debug)]
pub enum Sighting {
    Commit { generation: u32, writer: Writer },
    Overrun,
}

#[derive(Clone, Default)]
pub struct Watchman(Arc<Mutex<PerFamily<Option<Sighting>>>>);

impl Watchman {
    pub fn start(monitor: Monitor, observer: Arc<dyn Observer>) -> Result<Self, Error> {
        let watchman = Self::default();
        let own = watchman.clone();
        let watch = move || {
            let Err(error) = own.watch(monitor, &*observer);
            panic!("the rules can no longer be watched: {error}");
        };
        thread::Builder::new().name("watchman".into()).spawn(watch).map_err(Error::Thread)?;
        Ok(watchman)
    }

    pub fn take(&self, family: Family) -> Option<Sighting> {
        self.0.lock()[family].take()
    }

    fn watch(&self, mut monitor: Monitor, observer: &dyn Observer) -> Result<Infallible, Error> {
        loop {
            let notification = monitor.wait()?;
            for family in Family::BOTH {
                let Some(sighting) = sighting(&notification, family) else { continue };
                let latest = &mut self.0.lock()[family];
                // A commit may turn out to be older than our rules, and must not hide what was lost.
                if !matches!(latest, Some(Sighting::Overrun)) {
                    *latest = Some(sighting);
                }
            }
            observer.wake();
        }
    }
}

fn sighting(notification: &Notification, family: Family) -> Option<Sighting> {
    let Notification::Commit(commit) = notification else { return Some(Sighting::Overrun) };
    // Anyone may reset a client's affinity.
    let mut changed = commit.changed.iter().filter(|(_, set)| set.as_deref() != Some(CLIENTS));
    (changed.any(|(changed, _)| *changed == kernel_family(family)))
        .then(|| Sighting::Commit { generation: commit.generation, writer: commit.writer.clone() })
}
