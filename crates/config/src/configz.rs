//! `/configz`, in the layout of kube-proxy's internal type.

use std::net::IpAddr;

use serde_json::{Value, json};

use crate::settings::table::*;
use crate::settings::{Section, Values};
use crate::{Config, file};

/// The part of `/configz` that does not depend on the Node.
#[derive(Clone, Debug, PartialEq)]
pub struct Configz(Value);

impl Config {
    /// The whole body of `/configz`, with `primary` expanded to `node_ips`.
    pub fn configz(&self, node_ips: &[IpAddr]) -> Value {
        let mut settings = self.as_written.0.clone();
        if self.node_port_addresses.primary {
            let cidrs = self.node_port_addresses.expand(node_ips);
            settings["NodePortAddresses"] = if cidrs.is_empty() { Value::Null } else { json!(cidrs) };
        }
        json!({ "kubeproxy.config.k8s.io": settings })
    }
}

impl Configz {
    pub(crate) fn new(values: &Values) -> Self {
        let get = |setting| values.get(setting);
        let section = Section::of(values.mode().unwrap_or_default());
        let document = file::document(values);
        let cluster_cidrs = values.non_empty::<String>(&CLUSTER_CIDR);
        Self(json!({
            "Linux": {
                "Conntrack": {
                    "MaxPerCore": get(&CONNTRACK_PER_CORE),
                    "Min": get(&CONNTRACK_MIN),
                    "TCPEstablishedTimeout": get(&CONNTRACK_ESTABLISHED),
                    "TCPCloseWaitTimeout": get(&CONNTRACK_CLOSE_WAIT),
                    "TCPBeLiberal": get(&CONNTRACK_LIBERAL),
                    "UDPTimeout": get(&CONNTRACK_UDP),
                    "UDPStreamTimeout": get(&CONNTRACK_UDP_STREAM),
                },
                "MasqueradeAll": get(section.masquerade_all),
                "OOMScoreAdj": get(&OOM_SCORE_ADJ),
            },
            "Windows": { "RunAsService": get(&WINDOWS_SERVICE) },
            "FeatureGates": get(&GATES),
            "ClientConnection": {
                "Kubeconfig": get(&KUBECONFIG),
                "AcceptContentTypes": get(&ACCEPT_CONTENT_TYPES),
                "ContentType": get(&CONTENT_TYPE),
                "QPS": document["clientConnection"]["qps"],
                "Burst": get(&BURST),
            },
            "Logging": document["logging"],
            "HostnameOverride": get(&HOSTNAME),
            "BindAddress": get(&BIND_ADDRESS),
            "HealthzBindAddress": get(&HEALTHZ_ADDRESS),
            "MetricsBindAddress": get(&METRICS_ADDRESS),
            "BindAddressHardFail": get(&HARD_FAIL),
            "EnableProfiling": get(&PROFILING),
            "ShowHiddenMetricsForVersion": get(&HIDDEN_METRICS),
            "Mode": get(&MODE),
            "IPTables": { "MasqueradeBit": get(&MASQUERADE_BIT), "LocalhostNodePorts": get(&LOCALHOST_NODE_PORTS) },
            "IPVS": {
                "Scheduler": get(&IPVS_SCHEDULER),
                "ExcludeCIDRs": get(&IPVS_EXCLUDE),
                "StrictARP": get(&IPVS_STRICT_ARP),
                "TCPTimeout": get(&IPVS_TCP),
                "TCPFinTimeout": get(&IPVS_TCP_FIN),
                "UDPTimeout": get(&IPVS_UDP),
            },
            "Winkernel": {
                "NetworkName": get(&WINDOWS_NETWORK),
                "SourceVip": get(&WINDOWS_SOURCE_VIP),
                "EnableDSR": get(&WINDOWS_DSR),
                "RootHnsEndpointName": get(&WINDOWS_ROOT_ENDPOINT),
                "ForwardHealthCheckVip": get(&WINDOWS_FORWARD_HEALTH),
            },
            "NFTables": { "MasqueradeBit": get(&NFTABLES_MASQUERADE_BIT) },
            "DetectLocalMode": get(&DETECT_LOCAL),
            "DetectLocal": {
                "BridgeInterface": get(&BRIDGE),
                "ClusterCIDRs": cluster_cidrs.as_ref().map(|cidrs| cidrs.split(',').collect::<Vec<_>>()),
                "InterfaceNamePrefix": get(&INTERFACE_PREFIX),
            },
            "NodePortAddresses": get(&NODE_PORT_ADDRESSES),
            "SyncPeriod": get(section.sync_period),
            "MinSyncPeriod": get(section.min_sync_period),
            "ConfigSyncPeriod": get(&CONFIG_SYNC),
        }))
    }
}
