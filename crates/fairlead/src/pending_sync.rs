//! PLACEHOLDER with the shape of the sync loop's API. It programs nothing, so `/healthz` stays 503.

use std::convert::Infallible;
use std::net::IpAddr;

use anyhow::{Result, bail};
use fairlead_config::Config;
use fairlead_core::{Event, PerFamily};

use crate::health::Health;
use crate::health_ports::HealthPorts;
use crate::metrics::Metrics;

pub struct Syncer;

#[derive(Clone)]
pub struct NodeIps;

impl NodeIps {
    pub fn get(&self) -> PerFamily<Option<IpAddr>> {
        PerFamily::default()
    }
}

impl Syncer {
    pub fn new(_: &Config, _: PerFamily<bool>, _: Health, _: Metrics, _: HealthPorts) -> Result<Self> {
        Ok(Self)
    }

    pub fn kernel_is_empty(&self) -> bool {
        true
    }

    pub fn sink(&self) -> impl Fn(Event) + Send + Sync + use<> {
        drop
    }

    pub fn node_ips(&self) -> NodeIps {
        NodeIps
    }

    pub fn run(self) -> Result<Infallible> {
        loop {
            std::thread::park();
        }
    }
}

pub fn clean_up() -> Result<()> {
    bail!("this build has no dataplane")
}
