//! Where events wait for the sync loop, and what the loop sleeps on.

use std::mem;
use std::time::Instant;

use fairlead_core::{Event, Inbox};
use parking_lot::{Condvar, Mutex};

#[derive(Default)]
pub struct Mailbox {
    contents: Mutex<Contents>,
    bell: Condvar,
}

#[derive(Default)]
struct Contents {
    inbox: Inbox,
    is_woken: bool,
}

impl Mailbox {
    pub fn post(&self, event: Event) {
        self.contents.lock().inbox.push(event);
        self.bell.notify_one();
    }

    pub fn wake(&self) {
        self.contents.lock().is_woken = true;
        self.bell.notify_one();
    }

    /// Gives all events, once there are any and `events_from` has come. Gives `None` at the deadline, or when woken.
    pub fn wait(&self, events_from: Instant, deadline: Option<Instant>) -> Option<Inbox> {
        let mut contents = self.contents.lock();
        loop {
            let (now, is_woken) = (Instant::now(), mem::take(&mut contents.is_woken));
            let delivery = (!contents.inbox.is_empty()).then_some(events_from);
            if delivery.is_some_and(|time| time <= now) {
                return Some(mem::take(&mut contents.inbox));
            }
            if is_woken || deadline.is_some_and(|time| time <= now) {
                return None;
            }
            match delivery.into_iter().chain(deadline).min() {
                Some(time) => drop(self.bell.wait_until(&mut contents, time)),
                None => self.bell.wait(&mut contents),
            }
        }
    }
}
