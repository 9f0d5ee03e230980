//! Restarts, repairs, and moves to and from the other modes.

use std::time::Duration;

use fairlead_testbed::{Family, Program, Protocol, Service, Signal, eventually, eventually_within, node};

use super::{Bed, wait_for_answer, with_each_steering};

with_each_steering! {
    a_restart_breaks_connections_and_heals_flows,
    flushed_steering_is_repaired,
    the_relay_follows_the_nodes_address,
    other_modes_follow_and_are_followed_with_no_debris,
}

const PORTS: &str = "--proxy-port-range=20000-20001";

fn a_restart_breaks_connections_and_heals_flows(steering: &str) {
    let mut bed = Bed::new(steering, &["--udp-timeout=10m"]);
    let (web, dns) = (Service::new("web"), Service::new("dns").over(Protocol::Udp));
    bed.deploy(&web, [bed.a2.endpoint()]);
    bed.deploy(&dns, [bed.a2.endpoint()]);
    let mut connection = bed.pod.open(Protocol::Tcp, web.cluster_ip().address(Family::V4));
    let mut flows = Vec::from_iter(dns.cluster_ip().addresses().map(|address| bed.pod.open(Protocol::Udp, address)));
    flows.iter_mut().chain([&mut connection]).for_each(|flow| assert_eq!(flow.ask().name(), "a2"));

    bed.proxy.stop(Signal::KILL);
    bed.set_endpoints(&dns, [bed.b1.endpoint()]);
    bed.proxy = bed.launch.start();
    web.cluster_ip().addresses().for_each(|address| assert_eq!(bed.pod.ask(Protocol::Tcp, address).name(), "a2"));
    flows.iter_mut().for_each(|flow| wait_for_answer(flow, "b1"));
    assert_eq!(connection.ask().name(), "refused");
}

fn flushed_steering_is_repaired(steering: &str) {
    let (bed, web) = (Bed::new(steering, &[]), Service::new("web"));
    bed.deploy(&web, [bed.a2.endpoint()]);
    bed.node_a.run(&["nft", "flush", "ruleset"]);
    let client = bed.a1.waiting(Duration::from_millis(200));
    for address in web.cluster_ip().addresses() {
        eventually_within(Duration::from_secs(5), || match client.ask(Protocol::Tcp, address).name() {
            "a2" => Ok(()),
            other => Err(format!("{address} is {other}")),
        });
    }
}

fn the_relay_follows_the_nodes_address(steering: &str) {
    let (bed, web) = (Bed::new(steering, &[PORTS]), Service::new("web"));
    bed.deploy(&web, [bed.a2.endpoint()]);
    let mut connection = bed.pod.open(Protocol::Tcp, web.cluster_ip().address(Family::V4));
    assert_eq!(connection.ask().name(), "a2");

    let (name, second) = (&bed.node_a.node_name, bed.node_a.second.ips);
    bed.apply(node(name, "east", &second.both(), &bed.node_a.pod_cidrs()));
    eventually(|| match bed.node_a.run(&["ss", "-Hltn", "sport", "=", "20000"]) {
        open if open.lines().count() == 2 && second.both().iter().all(|ip| open.contains(&ip.to_string())) => Ok(()),
        open => Err(format!("the listeners are {open}")),
    });
    bed.pod.to(web.cluster_ip()).reaches(&["a2"]).masqueraded();
    assert_eq!(connection.ask().name(), "a2");

    // Behind a cloud's NAT, the node does not hold the address that its Node has.
    bed.proxy.stop(Signal::KILL);
    bed.apply(node(name, "east", &bed.outside.ips.both(), &bed.node_a.pod_cidrs()));
    let _proxy = bed.launch.start();
    bed.pod.to(web.cluster_ip()).reaches(&["a2"]);
}

fn other_modes_follow_and_are_followed_with_no_debris(steering: &str) {
    let mut bed = Bed::new(steering, &[PORTS]);
    let dns = Service::new("dns").over(Protocol::Udp);
    bed.deploy(&dns, [bed.a2.endpoint()]);
    let mut flow = bed.a1.open(Protocol::Udp, dns.cluster_ip().address(Family::V4));
    let wait_for_rules = |bed: &Bed, unwanted: &str| {
        eventually(|| {
            let rules = bed.node_a.run(&["nft", "list", "ruleset"]) + &bed.node_a.run(&["iptables-save"]);
            rules.lines().find(|line| line.contains(unwanted)).map_or(Ok(()), |line| Err(format!("{line} is left")))
        });
    };
    for mode in ["nftables", "iptables"] {
        bed.proxy.stop(Signal::KILL);
        bed.set_endpoints(&dns, [bed.b1.endpoint()]);
        bed.proxy = bed.launch.clone().flag(format!("--proxy-mode={mode}")).start();
        wait_for_rules(&bed, "20000");
        bed.pod.to(dns.cluster_ip()).reaches(&["b1"]).keeps_source();
        wait_for_answer(&mut flow, "b1");

        bed.proxy.stop(Signal::KILL);
        bed.set_endpoints(&dns, [bed.a2.endpoint()]);
        bed.proxy = bed.launch.start();
        wait_for_rules(&bed, "8080");
        bed.pod.to(dns.cluster_ip()).reaches(&["a2"]).masqueraded();
        wait_for_answer(&mut flow, "a2");
    }
    bed.proxy.stop(Signal::KILL);
    let (status, log) = Program::fairlead(env!("CARGO_BIN_EXE_fairlead")).on(&bed.node_a).flag("--cleanup").run();
    assert!(status.success(), "{log}");
    wait_for_rules(&bed, "20000");
}
