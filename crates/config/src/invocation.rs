//! From arguments and environment to what the program should do.

use std::ffi::OsString;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use crate::*;

#[derive(Debug)]
pub struct Invocation {
    pub action: Action,
    /// To be logged once logging is up.
    pub warnings: Vec<Warning>,
}

#[derive(Debug)]
pub enum Action {
    /// Run the proxy, or only prepare the node if `init_only` is set.
    Run(Box<Config>),
    /// Remove every mode's rules and exit. `ipvs` is false under `--cleanup-ipvs=false`, which spares the IPVS table.
    Cleanup { config: Box<Config>, ipvs: bool },
    /// Write `document` to `path` and exit.
    WriteConfig { path: PathBuf, document: String, logging: Logging },
    /// Print this on stdout as it is, and exit with status 0.
    Print(String),
    /// `fairlead demo`
    Demo,
}

/// Something that was accepted but deserves a line in the log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Warning {
    /// A constant sentence.
    pub message: &'static str,
    /// The flags, fields or gates concerned, joined by commas.
    pub names: String,
}

/// Reads the arguments, the first being the program's name, and the configuration file that they name.
///
/// The binary calls `parse(std::env::args_os(), |name| std::env::var_os(name))`.
pub fn parse(
    arguments: impl IntoIterator<Item = impl Into<OsString>>,
    _environment: impl Fn(&str) -> Option<OsString>,
) -> Result<Invocation, Error> {
    match arguments.into_iter().nth(1) {
        Some(argument) => Err(Error::Usage(format!("unknown argument: {:?}", argument.into()))),
        None => Ok(Invocation { action: Action::Run(Box::default()), warnings: Vec::new() }),
    }
}

impl Config {
    /// The whole body of `/configz`.
    pub fn configz(&self, node_ips: &[IpAddr]) -> serde_json::Value {
        let addresses = self.node_port_addresses.expand(node_ips);
        serde_json::json!({"kubeproxy.config.k8s.io": {"Mode": self.mode.name(), "NodePortAddresses": addresses}})
    }
}

impl Default for Config {
    fn default() -> Self {
        let seconds = Duration::from_secs;
        Self {
            mode: Mode::Iptables,
            client: Client {
                kubeconfig: None,
                master: None,
                content_type: "application/vnd.kubernetes.protobuf".into(),
                accept_content_types: None,
                qps: 5.0,
                burst: 10,
            },
            manifests: None,
            config_file: None,
            init_only: false,
            hostname_override: None,
            node_ip_override: None,
            healthz_address: Some(([0, 0, 0, 0], 10256).into()),
            metrics_address: Some(([127, 0, 0, 1], 10249).into()),
            bind_address_hard_fail: false,
            profiling: false,
            sync: SyncPeriods { period: seconds(30), min_period: seconds(1), min_period_is_default: true },
            config_sync_period: seconds(900),
            masquerade: Masquerade { all: false, bit: 14 },
            detect_local: DetectLocal::ClusterCidr(Vec::new()),
            node_port_addresses: NodePortAddresses::default(),
            localhost_node_ports: true,
            ipvs: Ipvs::default(),
            conntrack: Conntrack {
                max: None,
                max_per_core: 32768,
                min: 131072,
                tcp_established_timeout: Some(seconds(86400)),
                tcp_close_wait_timeout: Some(seconds(3600)),
                udp_timeout: None,
                udp_stream_timeout: None,
                tcp_be_liberal: false,
            },
            oom_score_adj: -999,
            resource_container: None,
            logging: Logging::default(),
            gates: FeatureGates {
                prefer_same_traffic_distribution: true,
                allow_service_external_ips: true,
                watch_list_client: true,
                component_flagz: false,
                component_statusz: false,
                known: Vec::new(),
            },
            detectors: Detectors::default(),
            flags: Vec::new(),
        }
    }
}
