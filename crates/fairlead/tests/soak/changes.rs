//! Random changes to a fixed pool of Services, so that the cluster does not grow.

use std::thread::sleep;
use std::time::{Duration, Instant};

use fairlead_testbed::addresses::{BACKEND_PORT, SECOND_BACKEND_PORT};
use fairlead_testbed::{Cluster, Endpoint, Ips, Protocol, Service, json, merge};
use fastrand::Rng;

const POOL: usize = 24;
const PAUSE: Duration = Duration::from_millis(40);

pub struct Changes<'a> {
    cluster: &'a Cluster,
    rng: Rng,
    /// Each with whether it exists.
    pool: Vec<(Service, bool)>,
    /// Its endpoints keep changing, but it always has one that answers.
    pub rolling: Service,
    marker: Service,
    pub made: u64,
}

impl<'a> Changes<'a> {
    pub fn new(cluster: &'a Cluster, rng: Rng) -> Self {
        let member = |index: usize| {
            let shape = if index.is_multiple_of(2) { Service::new } else { Service::exposed };
            let protocol = if index.is_multiple_of(3) { Protocol::Udp } else { Protocol::Tcp };
            (shape(&format!("pool-{index}")).over(protocol), false)
        };
        let (pool, rolling, marker) =
            ((0..POOL).map(member).collect(), Service::new("rolling"), Service::new("marker"));
        cluster.deploy(&rolling, [cluster.a2.endpoint()]);
        let mut changes = Self { cluster, rng, pool, rolling, marker, made: 0 };
        (0..POOL).for_each(|index| changes.redefine(index));
        changes
    }

    pub fn make_for(&mut self, duration: Duration) {
        let began = Instant::now();
        while began.elapsed() < duration {
            self.make_one();
            sleep(PAUSE);
        }
    }

    pub fn make_one(&mut self) {
        let (cluster, index) = (self.cluster, self.rng.usize(..POOL));
        match self.rng.u8(..20) {
            0 => {
                let zone = self.zone();
                let labels = json!({"metadata": {"labels": {"topology.kubernetes.io/zone": zone}}});
                cluster.apply(merge(cluster.nodes()[index % 2].object(), labels));
            }
            1..=2 if self.pool[index].1 => {
                self.pool[index].1 = false;
                cluster.delete(self.pool[index].0.json());
            }
            1..=6 => self.redefine(index),
            7..=12 => {
                let mut pods = cluster.pods();
                self.rng.shuffle(&mut pods);
                cluster.set_endpoints(&self.rolling, pods[..self.rng.usize(1..=4)].iter().map(|pod| pod.endpoint()));
            }
            _ => {
                let endpoints = self.endpoints();
                cluster.set_endpoints(&self.pool[index].0, endpoints);
            }
        }
        self.made += 1;
    }

    /// Returns once both proxies have programmed all Services and slices so far. Unlike [`Cluster::settle`], it adds
    /// no object.
    #[track_caller]
    pub fn settle(&mut self) {
        let port = &mut self.marker.ports[0];
        port.port = port.port % 60_000 + 1;
        // Only the newest slice joins a port of this name.
        port.name = format!("port-{}", port.port);
        self.cluster.deploy(&self.marker, [self.cluster.b2.endpoint()]);
        for node in self.cluster.nodes() {
            node.to(self.marker.cluster_ip()).reaches(&["b2"]);
        }
    }

    fn redefine(&mut self, index: usize) {
        let endpoints = self.endpoints();
        let (rng, (service, exists)) = (&mut self.rng, &mut self.pool[index]);
        (service.internal_local, service.external_local) = (rng.u8(..4) == 0, rng.bool());
        service.affinity_seconds = [None, None, Some(60), Some(rng.u32(1..10_000))][rng.usize(..4)];
        service.source_ranges = (0..rng.u8(..3)).map(|_| format!("10.{}.0.0/16", rng.u8(..))).collect();
        service.ports[0].port = rng.u16(80..83);
        service.ports[0].backend_port = if rng.bool() { BACKEND_PORT } else { SECOND_BACKEND_PORT };
        *exists = true;
        self.cluster.deploy(service, endpoints);
    }

    fn endpoints(&mut self) -> Vec<Endpoint> {
        let (count, is_hinted) = ([0, 1, 2, 3, 5, 9, 20][self.rng.usize(..7)], self.rng.u8(..4) == 0);
        let endpoint = |_| {
            let node = self.rng.u8(..2);
            let endpoint = Endpoint::new(Ips::of_pod(node + 1, self.rng.u8(100..140)))
                .on_node(&self.cluster.nodes()[usize::from(node)].node_name);
            let endpoint = if is_hinted { endpoint.for_zone(self.zone()) } else { endpoint };
            match self.rng.u8(..8) {
                0 => endpoint.draining(),
                1 => endpoint.unready(),
                _ => endpoint,
            }
        };
        (0..count).map(endpoint).collect()
    }

    fn zone(&mut self) -> &'static str {
        if self.rng.bool() { "east" } else { "west" }
    }
}
