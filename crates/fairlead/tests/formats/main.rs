//! The kernel state of each released format is taken over with nothing lost.
//!
//! A format's folder is frozen. `ruleset.nft` is `nft list table ip kube-proxy` after a run on `kept.yaml` and on a UDP
//! Service at 10.96.0.2:80, which has since been deleted.

#![cfg(target_os = "linux")]

use std::collections::BTreeSet;
use std::net::SocketAddr;

use fairlead_testbed::{Backend, Host, Ips, Outcome, Program, Protocol, Station, wait_until};

fn is_taken_over(format: &str) {
    let folder = format!("{}/tests/formats/{format}", env!("CARGO_MANIFEST_DIR"));
    let host = Host::new("node");
    let hold = |network: &str, number: u8| {
        let ips = Ips::parse(&format!("10.{network}.0.{number}"), &format!("fd00:{network}::{number}"));
        ips.cidrs().iter().for_each(|cidr| host.ip(&format!("addr add {cidr} dev lo\n")));
        ips
    };
    let pods = [1, 2, 3].map(|number| hold("244", number).port(8080));
    let _backends = pods.map(|pod| Backend::start(&host, &pod.ips.both()[0].to_string(), pod));
    let _udp_backend = Backend::start(&host, "udp", pods[0].over(Protocol::Udp));
    let clients = Vec::from_iter((1..=40).map(|number| Station::new(host.clone(), hold("9", number))));
    host.ip("route add 10.96.0.0/16 dev lo\n");
    host.run(&["nft", "-f", &format!("{folder}/ruleset.nft")]);

    let (sticky, gone) = (SocketAddr::from(([10, 96, 0, 1], 80)), SocketAddr::from(([10, 96, 0, 2], 80)));
    let picks = || Vec::from_iter(clients.iter().map(|client| client.ask(Protocol::Tcp, sticky).name().to_owned()));
    let before = picks();
    assert!(BTreeSet::from_iter(&before).into_iter().eq(["10.244.0.1", "10.244.0.2", "10.244.0.3"]), "{before:?}");
    let (mut connection, mut flow) = (clients[0].open(Protocol::Tcp, sticky), clients[0].open(Protocol::Udp, gone));
    assert_eq!((connection.ask().name(), flow.ask().name()), (&*before[0], "udp"));

    let launch = Program::under_test(env!("CARGO_BIN_EXE_fairlead")).on(&host);
    let _proxy = launch.flag("--proxy-mode=nftables").flag(format!("--manifests={folder}")).start();
    wait_until("the old rules are gone", || {
        assert_eq!(picks(), before, "some clients lost their backend");
        !host.run(&["nft", "list", "ruleset"]).contains("10.96.0.2")
    });
    assert_eq!(connection.ask().name(), before[0]);
    wait_until("the deleted Service's flow ends", || !matches!(flow.ask(), Outcome::Answered { .. }));
}

#[test]
fn version_1() {
    is_taken_over("v1");
}
