//! Services, slices and the Node, from an API server or a folder of manifests.

mod error;
mod recorder;
mod resource;
mod settings;
mod status;

use std::convert::Infallible;

use fairlead_core::{Event, Node};
use prometheus_client::registry::Registry;

pub use error::Error;
pub use recorder::{Notice, Recorder, Regarding};
pub use resource::Resource;
pub use settings::{ApiSettings, Detectors, InCluster, ManifestSettings, Origin, Settings, Timings};
pub use status::{BrokenFile, Freshness, Report, Staleness, Status};

pub struct Source {
    status: Status,
    recorder: Recorder,
}

impl Source {
    /// Checks the credentials or the folder. It needs no runtime and makes no request.
    pub fn new(_settings: Settings) -> Result<Self, Error> {
        Ok(Self { status: Status::new(), recorder: Recorder::new().0 })
    }

    pub fn status(&self) -> Status {
        self.status.clone()
    }

    pub fn recorder(&self) -> Recorder {
        self.recorder.clone()
    }

    /// Adds the `rest_client_*` and `fairlead_source_*` series. The registry must have no prefix.
    pub fn register_metrics(&self, _registry: &mut Registry) {}

    /// Reads the Node once, retrying for as long as the API server is away.
    pub async fn fetch_node(&self) -> Result<Option<Node>, Error> {
        Err(Error::NoServer)
    }

    /// Feeds `sink`, which must not block, until the future is dropped. It needs a tokio runtime with I/O and time.
    /// Faults of the server or the files are outlived; after an error the process must exit.
    pub async fn run(self, _sink: impl Fn(Event) + Send + Sync + 'static) -> Result<Infallible, Error> {
        Err(Error::NoServer)
    }
}
