//! Random Services and changes to them. They avoid fairlead's deliberate differences: contested frontends, and
//! duplicate endpoints that disagree.

use fairlead_testbed::addresses::{BACKEND_PORT, SECOND_BACKEND_PORT};
use fairlead_testbed::{Cluster, Endpoint, Family, Kind, Port, Protocol, Service, Slice, Value, json, merge};
use fastrand::Rng;

/// One Service through all its changes.
#[derive(Debug)]
pub struct Subject {
    /// Every port and family that it may ever have. All are probed, so that leftovers show.
    pub widest: Service,
    pub service: Service,
    exists: bool,
    slices: [Slice; 2],
}

fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

fn one_in(rng: &mut Rng, count: u8) -> bool {
    rng.u8(..count) == 0
}

pub fn random_flags(rng: &mut Rng) -> Vec<&'static str> {
    let detectors: [&[&str]; 5] = [
        &[],
        &["--cluster-cidr=10.200.0.0/16"],
        &["--detect-local-mode=NodeCIDR"],
        &["--detect-local-mode=BridgeInterface", "--pod-bridge-interface=podbr0"],
        &["--detect-local-mode=InterfaceNamePrefix", "--pod-interface-name-prefix=pod"],
    ];
    let mut flags = pick(rng, &detectors).to_vec();
    flags.extend(one_in(rng, 4).then_some("--masquerade-all"));
    flags.extend(pick(
        rng,
        &[None, Some("--nodeport-addresses=0.0.0.0/0"), Some("--nodeport-addresses=198.51.100.0/24")],
    ));
    flags
}

pub fn random_zone(rng: &mut Rng, cluster: &Cluster) -> Value {
    let zone = pick(rng, &[Some("east"), Some("east"), Some("west"), None]);
    merge(cluster.node_a.object(), json!({"metadata": {"labels": {"topology.kubernetes.io/zone": zone}}}))
}

impl Subject {
    pub fn random(rng: &mut Rng, cluster: &Cluster, index: usize) -> Self {
        let mut widest = Service::exposed(&format!("subject-{index}"));
        let protocol = |rng: &mut Rng| pick(rng, &[Protocol::Tcp, Protocol::Tcp, Protocol::Udp, Protocol::Sctp]);
        widest.ports = vec![Port::new("first", protocol(rng), 80), Port::new("second", protocol(rng), 81)];
        rng.shuffle(&mut widest.families);
        let (service, slices) = (random_service(rng, cluster, &widest), random_slices(rng, cluster, &widest));
        Self { widest, service, exists: true, slices }
    }

    pub fn write(&self, cluster: &Cluster) {
        cluster.apply(self.service.json());
        self.write_slices(cluster);
    }

    fn write_slices(&self, cluster: &Cluster) {
        for slice in &self.slices {
            cluster.apply_slice(slice);
        }
    }

    pub fn change(&mut self, rng: &mut Rng, cluster: &Cluster) {
        if self.exists && one_in(rng, 8) {
            cluster.delete(self.service.json());
            self.exists = false;
        } else if !self.exists || rng.bool() {
            self.service = random_service(rng, cluster, &self.widest);
            cluster.apply(self.service.json());
            self.exists = true;
        }
        if rng.bool() {
            self.slices = random_slices(rng, cluster, &self.widest);
            self.write_slices(cluster);
        }
    }
}

fn random_service(rng: &mut Rng, cluster: &Cluster, widest: &Service) -> Service {
    let mut service = widest.clone();
    service.kind = pick(rng, &[Kind::ClusterIp, Kind::NodePort, Kind::LoadBalancer, Kind::LoadBalancer]);
    service.internal_local = one_in(rng, 3);
    service.external_local = rng.bool();
    service.affinity_seconds = one_in(rng, 6).then_some(600);
    service.ip_mode = pick(rng, &[None, Some("VIP"), Some("VIP"), Some("Proxy")]);
    service.families.truncate(if one_in(rng, 4) { 1 } else { 2 });
    service.external_ips.truncate(usize::from(!one_in(rng, 3)));
    if one_in(rng, 3) {
        service.ports.remove(rng.usize(..2));
    }
    if rng.bool() {
        let sources = [cluster.outside.ips, cluster.a1.ips, cluster.node_a.second.ips, cluster.node_a.ips];
        service.source_ranges = sources.iter().flat_map(|ips| ips.cidrs()).filter(|_| one_in(rng, 3)).collect();
    }
    service
}

fn random_slices(rng: &mut Rng, cluster: &Cluster, widest: &Service) -> [Slice; 2] {
    let mut slices = ["one", "two"].map(|suffix| widest.slice([]).named(&format!("{}-{suffix}", widest.name)));
    for slice in &mut slices {
        slice.families = Family::BOTH.into();
        slice.ports.retain(|_| !one_in(rng, 8));
        for port in slice.ports.iter_mut().filter(|port| port.protocol != Protocol::Sctp) {
            port.backend_port = pick(rng, &[BACKEND_PORT, BACKEND_PORT, SECOND_BACKEND_PORT]);
        }
    }
    let (zone_hints, node_hints) = (one_in(rng, 3), one_in(rng, 4));
    for pod in cluster.pods() {
        let mut endpoint = if one_in(rng, 10) { Endpoint::new(pod.ips) } else { pod.endpoint() };
        if rng.bool() {
            let [ready, serving, terminating] =
                [(); 3].map(|()| pick(rng, &[None, Some(true), Some(false), Some(false)]));
            endpoint = pick(rng, &[endpoint.clone().draining(), endpoint.conditions(ready, serving, terminating)]);
        }
        if zone_hints && !one_in(rng, 8) {
            endpoint = endpoint.for_zone(pick(rng, &["east", "west"]));
        }
        if node_hints && !one_in(rng, 8) {
            endpoint = endpoint.for_node(&pick(rng, &cluster.nodes()).node_name);
        }
        for slice in &mut slices {
            slice.endpoints.extend(one_in(rng, 3).then(|| endpoint.clone()));
        }
    }
    slices
}
