//! When a mode cannot run.

use fairlead_testbed::{Cluster, Launch, Proxy, eventually};

use crate::stage::{Stage, route_localnet};

fn without_iptables(stage: &Stage) -> Launch {
    stage.ours("iptables").env("PATH", "/nowhere")
}

fn assert_uses(proxy: &Proxy, mode: &str, requested: &str) {
    assert_eq!(proxy.get(Proxy::METRICS_PORT, "/proxyMode").body, mode);
    assert_eq!(proxy.count("fairlead_proxy_mode", &[("mode", mode), ("requested", requested)]), 1.0);
    assert_eq!(proxy.log().matches("Falling back").count(), 1);
}

#[test]
fn a_named_fallback_is_taken_shown_and_keeps_the_requested_modes_settings() {
    let stage = Stage::on(Cluster::shared(), "nft");
    let launch = without_iptables(&stage).flags(&["--fallback-modes=nftables", "--iptables-masquerade-bit=3"]);
    let (proxy, web) = stage.serving(&launch);
    assert_uses(&proxy, "nftables", "iptables");
    stage.outside.to(web.node_port(stage.node_a.second.ips)).reaches(&["a2"]);
    assert!(stage.node_a.run(&["nft", "list", "table", "ip", "kube-proxy"]).contains("0x00000008"));
    eventually(|| {
        let events = stage.api().client.call("GET", "/apis/events.k8s.io/v1/events", None).to_string();
        events.contains("Using the nftables mode, since the iptables mode cannot run").then_some(()).ok_or(events)
    });
}

#[test]
fn with_no_fallback_the_lack_is_fatal_and_named() {
    let stage = Stage::new("nft");
    let (status, log) = without_iptables(&stage).run();
    assert!(status.code() == Some(1) && log.contains("install iptables"), "{log}");
    let (status, log) = stage.ours("iptables").flag("--fallback-modes=ipvs,magic").run();
    assert!(status.code() == Some(1) && log.contains("magic"), "{log}");
}

/// A scheduler that no kernel has makes IPVS unusable on any machine.
#[test]
fn ipvs_falls_back_to_iptables_and_opens_nothing_more() {
    let stage = Stage::new("nft");
    let launch = stage.ours("ipvs").flag("--ipvs-scheduler=absent");
    let (status, log) = launch.clone().flag("--fallback-modes=").run();
    assert!(status.code() == Some(1) && log.contains("the ipvs mode cannot run"), "{log}");

    let (proxy, _) = stage.serving(&launch);
    assert_uses(&proxy, "iptables", "ipvs");
    assert_eq!(route_localnet(&stage), "0");
}
