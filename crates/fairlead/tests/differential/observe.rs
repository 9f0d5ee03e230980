//! Sends the same connections through both proxies, and compares the outcomes.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::thread;
use std::time::Duration;

use fairlead_testbed::{Backend, Cluster, Outcome, Protocol, Station, eventually_within};

use crate::scenario::Subject;

/// Makes every outcome the proxy's doing: whatever it forwards or lets through is answered.
pub fn prepare(cluster: &Cluster, subjects: &[Subject]) -> Vec<Backend> {
    // Answers of node-b's pods must return through node-a also when it did not masquerade.
    let (outside, via) = (cluster.outside.ips, cluster.node_a.ips);
    cluster.node_b.ip(&format!("route add {} via {}\nroute add {} via {}\n", outside.v4, via.v4, outside.v6, via.v6));

    let mut listeners: Vec<_> = cluster.pods().map(|pod| pod.serve_sctp()).into();
    for port in subjects.iter().flat_map(|subject| [subject.widest.port(0), subject.widest.port(1)]) {
        listeners.extend([port.external_ip(), port.vip()].map(|frontend| cluster.serve_beyond(frontend)));
        let node = &cluster.node_a;
        listeners.extend([node.ips, node.second.ips].map(|ips| Backend::start(node, "beyond", port.node_port(ips))));
    }
    listeners
}

fn clients(cluster: &Cluster) -> [&Station; 4] {
    [&cluster.a1, &cluster.a2, &cluster.node_a.second, &cluster.outside]
}

#[derive(Clone, Copy)]
pub struct Twins<'a> {
    pub ours: &'a Cluster,
    pub theirs: &'a Cluster,
}

impl Twins<'_> {
    /// Compares each client's view of each frontend, and returns how many there were.
    pub fn assert_agree(self, subjects: &[Subject]) -> usize {
        // A thread for each client, since much of the time goes in waiting for silence.
        thread::scope(|scope| {
            let pairs = clients(self.ours).into_iter().zip(clients(self.theirs));
            let threads: Vec<_> = pairs
                .map(|(ours, theirs)| scope.spawn(move || self.assert_client_agrees([ours, theirs], subjects)))
                .collect();
            threads.into_iter().map(|thread| thread.join().expect("the proxies disagree")).sum()
        })
    }

    fn assert_client_agrees(self, client: [&Station; 2], subjects: &[Subject]) -> usize {
        let mut compared = 0;
        for subject in subjects {
            let sticky = subject.service.affinity_seconds.is_some();
            for port in [subject.widest.port(0), subject.widest.port(1)] {
                let node = &self.ours.node_a;
                for frontend in port.frontends(node.ips).into_iter().chain([port.node_port(node.second.ips)]) {
                    for address in frontend.addresses() {
                        // Settling does not cover the Node, whose change may still be on its way.
                        eventually_within(Duration::from_secs(3), || {
                            let [ours, theirs] = observe(client, frontend.protocol, address, sticky);
                            let route = format!("{} to {address} over {:?}", client[0], frontend.protocol);
                            let difference = || format!("{route}: ours gave {ours:?}, Go's {theirs:?}\n{subject:?}");
                            if ours == theirs { Ok(()) } else { Err(difference()) }
                        });
                        compared += 1;
                    }
                }
            }
        }
        compared
    }
}

/// The kinds of outcome through each proxy. Sampling goes on while they differ, so that chance is no difference.
fn observe(client: [&Station; 2], protocol: Protocol, address: SocketAddr, sticky: bool) -> [BTreeSet<String>; 2] {
    let mut seen = [BTreeSet::new(), BTreeSet::new()];
    for sample in 1..=200 {
        for (client, seen) in client.iter().zip(&mut seen) {
            if !seen.contains("silent") {
                seen.insert(describe(client, &client.ask(protocol, address)));
            }
        }
        let balanced = seen.iter().flatten().any(|kind| !["silent", "refused", "beyond"].contains(&kind.as_str()));
        if !balanced || (sample >= 16 && (sticky || seen[0] == seen[1])) {
            break;
        }
    }
    if sticky {
        // Each proxy pins a client to an endpoint of its own choice.
        let pinned = |seen: &BTreeSet<String>| seen.len() == 1 && seen.iter().all(|kind| kind.starts_with("pod "));
        seen = seen.map(|seen| if pinned(&seen) { BTreeSet::from(["one pod".into()]) } else { seen });
    }
    seen
}

fn describe(client: &Station, outcome: &Outcome) -> String {
    let masqueraded = outcome.source().is_some_and(|source| !client.ips.both().contains(&source));
    let prefix = if outcome.source().is_some() && outcome.name() != "beyond" { "pod " } else { "" };
    format!("{prefix}{}{}", outcome.name(), if masqueraded { ", masqueraded" } else { "" })
}
