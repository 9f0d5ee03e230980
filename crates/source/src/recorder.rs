//! The handle through which the rest of the proxy posts Kubernetes Events.

use std::time::SystemTime;

use fairlead_core::ObjectKey;
use tokio::sync::mpsc;
use tracing::debug;

const QUEUE: usize = 256;

/// An `events.k8s.io/v1` Event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    pub regarding: Regarding,
    /// Type `Warning`, or else `Normal`.
    pub warning: bool,
    pub reason: &'static str,
    pub action: &'static str,
    pub note: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Regarding {
    /// The Node that this proxy runs on.
    Node,
    Service(ObjectKey),
}

/// Cheap to clone, and usable from any thread.
#[derive(Clone)]
pub struct Recorder(mpsc::Sender<(Notice, SystemTime)>);

impl Recorder {
    pub(crate) fn new() -> (Self, mpsc::Receiver<(Notice, SystemTime)>) {
        let (sender, receiver) = mpsc::channel(QUEUE);
        (Self(sender), receiver)
    }

    /// Queues an Event, to be sent while the source runs. It never blocks, and does nothing under manifests.
    pub fn post(&self, notice: Notice) {
        if let Err(mpsc::error::TrySendError::Full((notice, _))) = self.0.try_send((notice, SystemTime::now())) {
            debug!(reason = notice.reason, "Dropping an Event, since too many are waiting");
        }
    }
}
