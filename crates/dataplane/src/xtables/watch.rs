//! A thread that hears when another writer may have damaged our rules.

use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use fairlead_core::{Family, PerFamily};
use fairlead_netlink::nftables::{Monitor, Muter, Notification};
use parking_lot::Mutex;

use super::legacy::{self, Shape};
use super::{Backend, Table, firewalld};
use crate::{Damage, Error, Observer, kernel_family};

/// The legacy backend tells nobody of changes, but gives a table's shape at a cost that does not follow its size.
const POLL: Duration = Duration::from_millis(500);

/// A reason to compare the kernel's rules with ours, in kind and in words. They may turn out to be whole.
pub type Suspicion = (Damage, String);

#[derive(Clone)]
pub struct Watch(Arc<Shared>);

struct Shared {
    backend: Backend,
    observer: Arc<dyn Observer>,
    suspicions: Mutex<PerFamily<Option<Suspicion>>>,
    shapes: Mutex<PerFamily<Shapes>>,
}

type Shapes = [Option<Shape>; Table::ALL.len()];

impl Watch {
    pub(super) fn start(
        backend: Backend,
        owns: fn(&str) -> bool,
        observer: Arc<dyn Observer>,
    ) -> Result<(Self, Option<Muter>), Error> {
        let shapes = Mutex::new(PerFamily::from_fn(shapes));
        let watch = Self(Arc::new(Shared { backend, observer, suspicions: Mutex::default(), shapes }));
        let (shared, thread) = (Arc::downgrade(&watch.0), thread::Builder::new().name("watchman".into()));
        let for_firewalld = shared.clone();
        let tell = move || {
            let Some(watch) = for_firewalld.upgrade().map(Watch) else { return false };
            for family in Family::BOTH {
                watch.suspect(family, Damage::OtherWriter, "firewalld reloaded or restarted".into());
            }
            true
        };
        firewalld::listen(tell).map_err(Error::Thread)?;
        let (started, muter) = match backend {
            Backend::Nft => {
                let (monitor, muter) = Monitor::of_iptables_chains(owns).map_err(Error::diagnose)?;
                (thread.spawn(move || listen(monitor, &shared)), Some(muter))
            }
            Backend::Legacy => (thread.spawn(move || poll(&shared)), None),
        };
        started.map(|_| (watch, muter)).map_err(Error::Thread)
    }

    pub fn take(&self, family: Family) -> Option<Suspicion> {
        self.0.suspicions.lock()[family].take()
    }

    /// Raises a suspicion that came by another way.
    pub fn suspect(&self, family: Family, damage: Damage, cause: String) {
        self.0.suspicions.lock()[family] = Some((damage, cause));
        self.0.observer.wake();
    }

    /// Keeps our own write from raising a suspicion on the legacy backend. Another writer's change at the same time
    /// goes unnoticed too, so the caller must check the rules some time later.
    pub fn excusing<T>(&self, family: Family, write: impl FnOnce() -> T) -> T {
        if self.0.backend == Backend::Nft {
            return write();
        }
        let mut known = self.0.shapes.lock();
        self.compare(family, &mut known[family]);
        let outcome = write();
        known[family] = shapes(family);
        outcome
    }

    fn compare(&self, family: Family, known: &mut Shapes) {
        let now = shapes(family);
        if std::mem::replace(known, now) != now {
            self.suspect(family, Damage::OtherWriter, "another program changed the tables".into());
        }
    }
}

fn shapes(family: Family) -> Shapes {
    Table::ALL.map(|table| legacy::shape(family, table).ok().flatten())
}

fn poll(shared: &Weak<Shared>) {
    while let Some(watch) = shared.upgrade().map(Watch) {
        Family::BOTH.into_iter().for_each(|family| watch.compare(family, &mut watch.0.shapes.lock()[family]));
        thread::sleep(POLL);
    }
}

fn listen(mut monitor: Monitor, shared: &Weak<Shared>) {
    loop {
        let notification = monitor.wait().unwrap_or_else(|error| panic!("the rules can no longer be watched: {error}"));
        let Some(watch) = shared.upgrade().map(Watch) else { return };
        for family in Family::BOTH {
            match &notification {
                Notification::Overrun => {
                    watch.suspect(family, Damage::LostNotifications, "notifications from the kernel were lost".into());
                }
                Notification::Commit(commit) if commit.changed.iter().any(|(it, _)| *it == kernel_family(family)) => {
                    watch.suspect(family, Damage::OtherWriter, format!("{} changed the rules", commit.writer));
                }
                Notification::Commit(_) => {}
            }
        }
    }
}
