//! The rules are the Go proxy's, line for line.

use fairlead_testbed::{Cluster, Port, Program, Protocol, Service, Signal, eventually};

use crate::stage::{Stage, same_rules};

/// Every mixture of policies, with local, remote and no endpoints.
fn deploy_variety(cluster: &Cluster) -> Vec<Service> {
    let variety = (0..12).map(|number: usize| {
        let protocol = [Protocol::Tcp, Protocol::Udp, Protocol::Sctp][number % 5 % 3];
        let mut service = Service::exposed(&format!("s{number}")).over(protocol);
        (service.internal_local, service.external_local) = (number & 1 != 0, number & 2 != 0);
        service.affinity_seconds = number.is_multiple_of(3).then_some(600);
        service.source_ranges = [cluster.outside.ips.cidrs(), cluster.node_a.ips.cidrs()][..number % 3].concat();
        service
    });
    let mut services = Vec::from_iter(variety.chain([Service::new("plain"), Service::new("unnamed")]));
    services[12].ports.push(Port::new("second", Protocol::Udp, 53));
    services[13].ports[0].name.clear();
    services.iter().for_each(|service| cluster.apply(service.json()));
    services
}

fn place_endpoints(cluster: &Cluster, services: &[Service], turn: usize) {
    for (number, service) in services.iter().enumerate() {
        let pods = &cluster.pods()[[1, 2, 4][(number / 4 + turn) % 3]..];
        cluster.set_endpoints(service, pods.iter().map(|pod| pod.endpoint()));
    }
}

#[test]
fn the_rules_equal_the_go_proxys_at_the_start_and_after_changes() {
    let ours = Stage::on(Cluster::exclusive(), "nft");
    let theirs = Stage::on(ours.twin(), "nft");
    let services = deploy_variety(&ours);
    let options: [&[&str]; 3] = [
        &[],
        &["--masquerade-all", "--iptables-masquerade-bit=3", "--iptables-localhost-nodeports=false"],
        &["--detect-local-mode=InterfaceNamePrefix", "--pod-interface-name-prefix=pod", "--conntrack-tcp-be-liberal"],
    ];
    for flags in options {
        let _proxies =
            [ours.ours("iptables"), theirs.launch(&Program::go(), "iptables")].map(|it| it.flags(flags).start());
        for turn in 0..3 {
            place_endpoints(&ours, &services, turn);
            ours.settle(&[&ours.node_a, &theirs.node_a]);
            eventually(|| same_rules(&ours.rules(), &theirs.rules()));
        }
    }
    assert!(!ours.rules_with(" has no endpoints").is_empty());
}

#[test]
fn taking_over_from_the_go_proxy_writes_nothing_and_keeps_affinity() {
    let stage = Stage::on(Cluster::exclusive(), "nft");
    let mut services = deploy_variety(&stage);
    // We sort source ranges, and would rewrite a chain that has several in another order.
    for service in services.iter_mut().filter(|service| service.source_ranges.len() > 2) {
        service.source_ranges.truncate(2);
        stage.apply(service.json());
    }
    place_endpoints(&stage, &services, 0);
    let sticky = Service { affinity_seconds: Some(600), ..Service::new("sticky") };
    stage.deploy(&sticky, stage.pods().map(|pod| pod.endpoint()));
    let theirs = stage.launch(&Program::go(), "iptables").start();
    stage.settle(&[&stage.node_a]);
    let picks = || {
        let clients = [&*stage.a1, &*stage.a2, &stage.outside, &stage.outside2];
        let addresses = || sticky.cluster_ip().addresses();
        clients.map(|client| Vec::from_iter(addresses().map(|to| client.ask(Protocol::Tcp, to).name().to_owned())))
    };
    let pinned = picks();
    eventually(|| (stage.rules_with("CANARY").len() == 6).then_some(()).ok_or("no canaries yet"));
    theirs.stop(Signal::KILL);

    let ours = stage.ours("iptables").start();
    assert_eq!(ours.count("fairlead_commit_duration_seconds_count", &[]), 0.0);
    assert_eq!(picks(), pinned);
}
