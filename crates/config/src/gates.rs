//! Feature gates.

/// The gates that change what fairlead does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FeatureGates {
    pub prefer_same_traffic_distribution: bool,
    pub allow_service_external_ips: bool,
    pub watch_list_client: bool,
    pub component_flagz: bool,
    pub component_statusz: bool,
    /// Every gate that concerns a proxy, sorted by name, for `kubernetes_feature_enabled`.
    pub known: Vec<GateState>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GateState {
    pub name: &'static str,
    /// The metric's label: `ALPHA`, `BETA`, or empty for a stable gate.
    pub stage: &'static str,
    pub enabled: bool,
}
