//! Flags and KubeProxyConfiguration, as one validated value.

mod config;
mod error;
mod gates;
mod invocation;
mod logging;

pub use config::{
    Client, Config, Conntrack, DetectLocal, Detectors, Ipvs, Masquerade, Mode, NodePortAddresses, SyncPeriods,
};
pub use error::{Error, Problem};
pub use gates::{FeatureGates, GateState};
pub use invocation::{Action, Invocation, Warning, parse};
pub use logging::{LogFiles, LogFormat, Logging, Severity, VModule};

/// The release of kube-proxy that fairlead stands in for.
pub const KUBERNETES_VERSION: &str = "v1.34.3";

/// fairlead's own version.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
