//! How the process is started, refuses to start, and ends.

use std::fs;
use std::os::unix::fs::symlink;

use fairlead_testbed::{Cluster, Service, Signal, eventually};
use rustix::process::{Pid, kill_process};

use crate::site::{BINARY, HEALTH, METRICS, Site, assert_complains_once, fairlead, host_faults, occupy};

#[test]
fn every_entry_point_runs_the_proxy() {
    let entry_points: [(&str, &[&str]); 4] =
        [("kube-proxy", &[]), ("proxy", &[]), ("hyperkube", &["proxy"]), ("hyperkube", &["kube-proxy"])];
    for (name, arguments) in entry_points {
        let site = Site::new();
        let link = site.path_text(name);
        symlink(BINARY, &link).unwrap();
        let proxy = site.proxy_as(&[&[link.as_str()], arguments].concat()).start();
        assert_eq!(proxy.get(METRICS, "/proxyMode").body, "nftables");
    }
}

fn child_of(parent: u32) -> Pid {
    let has_that_parent = |id: &i32| {
        let status = fs::read_to_string(format!("/proc/{id}/status")).unwrap_or_default();
        status.contains(&format!("\nPPid:\t{parent}\n"))
    };
    let mut ids = fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    ids.find(has_that_parent).and_then(Pid::from_raw).expect("no child")
}

#[test]
fn as_pid_1_it_ends_on_a_signal_and_leaves_the_rules() {
    for signal in [Signal::TERM, Signal::INT] {
        let (site, web) = (Site::new(), Service::new("web"));
        site.put("web", web.json());
        let proxy = site.proxy_as(&["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", BINARY]).start();
        assert!(proxy.log().contains("       1 "), "it is not PID 1");
        let rules = site.ruleset();
        assert!(rules.contains("table ip kube-proxy"), "{rules}");

        kill_process(child_of(proxy.id()), signal).unwrap();
        assert_eq!(proxy.wait().code(), Some(0));
        assert_eq!(site.ruleset(), rules);
    }
}

#[test]
fn bad_input_names_its_cause_and_leaves_the_kernel_untouched() {
    let site = Site::new();
    let timeout = site.conntrack_sysctl("tcp_timeout_established");
    let with = |flags: &[&str]| site.proxy().flags(flags);
    let cases = [
        (with(&["--no-such-flag"]), vec!["--no-such-flag"]),
        (with(&["--cluster-cidr=nonsense", "--oom-score-adj=5000"]), vec!["nonsense", "5000"]),
        (site.proxy().without("--proxy-mode").env("PATH", "/nowhere"), vec!["iptables mode", "install iptables"]),
        (site.proxy().without("--proxy-mode").env("PATH", "/nowhere").flag("--init-only"), vec!["install iptables"]),
        (with(&["--config=/no/such/config"]), vec!["/no/such/config"]),
        (with(&["--manifests=/no/such/folder"]), vec!["/no/such/folder"]),
        (site.proxy().without("--manifests").flag("--kubeconfig=/no/such/kubeconfig"), vec!["/no/such/kubeconfig"]),
        (site.proxy().without("--manifests").env("KUBERNETES_SERVICE_HOST", ""), vec!["--kubeconfig"]),
        (with(&["--logtostderr=false", "--log-file=/no/such/log"]), vec!["/no/such/log"]),
        (with(&["--write-config-to=/no/such/output"]), vec!["/no/such/output"]),
    ];
    for (launch, causes) in cases {
        let (status, log) = launch.run();
        assert_eq!(status.code(), Some(1), "{log}");
        assert!(causes.iter().all(|cause| log.contains(cause)), "{causes:?} in:\n{log}");
        assert_eq!(site.ruleset(), "");
        assert_eq!(site.conntrack_sysctl("tcp_timeout_established"), timeout, "{log}");
    }
}

#[test]
fn commands_that_only_print_or_write_touch_nothing() {
    let site = Site::new();
    let (status, output) = site.proxy().flag("--version").run();
    assert!(status.success() && output.contains("Kubernetes v1."), "{output}");

    let (status, log) = site.proxy().flag(format!("--write-config-to={}", site.path_text("written"))).run();
    assert!(status.success(), "{log}");
    assert!(fs::read_to_string(site.path("written")).unwrap().contains("\nmode: nftables\n"));
    assert_eq!(site.ruleset(), "");
}

#[test]
fn cleanup_removes_the_rules_without_a_source() {
    let site = Site::new();
    site.proxy().start().stop(Signal::TERM);
    assert_ne!(site.ruleset(), "");
    let (status, log) = fairlead().on(&site.host).flag("--cleanup").run();
    assert!(status.success(), "{log}");
    assert_eq!(site.ruleset(), "");
}

#[test]
fn a_node_name_that_matches_no_node_still_proxies() {
    let (cluster, web) = (Cluster::shared(), Service::new("web"));
    let proxy = cluster.proxy(&fairlead(), &cluster.node_a).flag("--hostname-override=$(NODE_NAME)").start();
    cluster.deploy(&web, [cluster.b1.endpoint()]);
    cluster.a1.to(web.cluster_ip()).reaches(&["b1"]);
    assert_eq!(proxy.get(HEALTH, "/healthz").json()["nodeEligible"], true);
}

#[test]
fn a_port_in_use_is_reported_once_and_taken_when_it_comes_free() {
    let site = Site::new();
    let holder = occupy(&site.host, HEALTH);
    let proxy = site.proxy().spawn();
    eventually(|| proxy.metrics().sum("fairlead_ready", &[]).filter(|ready| *ready == 1.0).ok_or("not ready"));
    assert_eq!(host_faults(&proxy, "listen"), Some(1.0));

    drop(holder);
    proxy.wait_until_healthy();
    assert_complains_once(&proxy, "10256");
}

#[test]
fn a_port_in_use_is_fatal_on_request() {
    for port in [HEALTH, METRICS] {
        let site = Site::new();
        let _holder = occupy(&site.host, port);
        let (status, log) = site.proxy().flag("--bind-address-hard-fail").run();
        assert_eq!(status.code(), Some(1));
        assert!(log.contains(&format!(":{port}: Address")), "{log}");
        assert_eq!(site.ruleset(), "");
    }
}
