//! The traffic that must not notice anything.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use fairlead_testbed::{Cluster, Flow, Frontend, Outcome, Protocol, Service, Station};

use crate::changes::Changes;

const PAUSE: Duration = Duration::from_millis(3);

pub struct Clients {
    /// A Service that never changes.
    pub steady: Service,
    shared: Arc<Shared>,
    thread: Option<JoinHandle<Tally>>,
    /// Open from the start to the end, each with its backend.
    flows: Vec<(Flow, String)>,
    damaged_for: Vec<Duration>,
}

#[derive(Default)]
struct Shared {
    /// Odd from just before another program damages the rules until they are repaired.
    epoch: AtomicU64,
    stop: AtomicBool,
}

#[derive(Default)]
pub struct Tally {
    made: u64,
    failures: Vec<String>,
    made_while_damaged: u64,
    failed_while_damaged: u64,
    damaged_for: Vec<Duration>,
    flows: usize,
}

impl Clients {
    pub fn start(cluster: &Cluster, changes: &mut Changes<'_>) -> Self {
        let (steady, dns) = (Service::exposed("steady"), Service::new("dns").over(Protocol::Udp));
        let sticky = Service { affinity_seconds: Some(10_800), ..Service::new("sticky") };
        for service in [&steady, &dns, &sticky] {
            cluster.deploy(service, [cluster.a2.endpoint(), cluster.b2.endpoint()]);
        }
        changes.settle();

        let inside: [&Station; 3] = [&cluster.a1, &cluster.b1, &cluster.node_a];
        let services = [&steady, &dns, &sticky, &changes.rolling];
        let mut routes = Vec::from_iter(inside.iter().flat_map(|client| services.map(|it| (*client, it.cluster_ip()))));
        routes.extend([steady.vip(), steady.node_port(cluster.node_b.ips)].map(|it| (&cluster.outside, it)));
        let by_address = |(client, frontend): (&Station, Frontend)| {
            Vec::from_iter(frontend.addresses().map(|address| (client.clone(), frontend.protocol, address)))
        };
        let routes = Vec::from_iter(routes.into_iter().flat_map(by_address));

        let open = |(client, protocol, address): &(Station, Protocol, SocketAddr)| {
            let mut flow = client.open(*protocol, *address);
            let Outcome::Answered { backend, .. } = flow.ask() else { panic!("{client} cannot reach {address}") };
            (flow, backend)
        };
        let (flows, shared) = (routes.iter().map(open).collect(), Arc::<Shared>::default());
        let own = shared.clone();
        let thread = Some(thread::spawn(move || own.dial(&routes)));
        Self { steady, shared, thread, flows, damaged_for: Vec::new() }
    }

    /// No proxy can serve a connection while its rules are gone, so those that overlap `work` are counted apart.
    pub fn while_damaged(&mut self, work: impl FnOnce()) {
        let began = Instant::now();
        self.shared.epoch.fetch_add(1, Ordering::SeqCst);
        work();
        self.shared.epoch.fetch_add(1, Ordering::SeqCst);
        self.damaged_for.push(began.elapsed());
    }

    #[track_caller]
    pub fn assert_flows_live(&mut self, after: &str) {
        for (flow, backend) in &mut self.flows {
            assert_eq!(flow.ask().name(), backend, "the flow from {} to {}, after: {after}", flow.local, flow.peer);
        }
    }

    pub fn finish(&mut self) -> Tally {
        self.shared.stop.store(true, Ordering::SeqCst);
        let tally = self.thread.take().expect("finished twice").join().expect("the client failed");
        Tally { damaged_for: self.damaged_for.clone(), flows: self.flows.len(), ..tally }
    }
}

impl Drop for Clients {
    fn drop(&mut self) {
        self.shared.stop.store(true, Ordering::SeqCst);
    }
}

impl Shared {
    fn dial(&self, routes: &[(Station, Protocol, SocketAddr)]) -> Tally {
        let (began, mut tally) = (Instant::now(), Tally::default());
        for (client, protocol, address) in routes.iter().cycle().take_while(|_| !self.stop.load(Ordering::SeqCst)) {
            let epoch = self.epoch.load(Ordering::SeqCst);
            let outcome = client.ask(*protocol, *address);
            let failed = outcome.source().is_none();
            if epoch % 2 == 1 || epoch != self.epoch.load(Ordering::SeqCst) {
                tally.made_while_damaged += 1;
                tally.failed_while_damaged += u64::from(failed);
            } else {
                tally.made += 1;
                if failed {
                    let failure =
                        format!("{:.1?}: {client} to {address} over {protocol:?}: {outcome:?}", began.elapsed());
                    tally.failures.push(failure);
                }
            }
            thread::sleep(PAUSE);
        }
        tally
    }
}

impl Tally {
    pub fn assert_none_failed(&self) {
        assert!(self.made > 0, "no connection was made");
        assert!(self.failures.is_empty(), "connections failed: {:#?}", &self.failures[..self.failures.len().min(20)]);
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (total, longest) = (self.damaged_for.iter().sum::<Duration>(), self.damaged_for.iter().max());
        writeln!(out, "connections  {} new, {} failed; {} stayed open", self.made, self.failures.len(), self.flows)?;
        writeln!(
            out,
            "  apart from those, between damage and repair: {} new, {} failed ({total:.1?} in all, {:.2?} at most)",
            self.made_while_damaged,
            self.failed_while_damaged,
            longest.copied().unwrap_or_default(),
        )
    }
}
