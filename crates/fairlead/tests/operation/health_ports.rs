//! Each Service's `healthCheckNodePort`, as a load balancer sees it.

use std::net::SocketAddr;

use fairlead_testbed::{Cluster, Family, Ips, Response, Service, eventually, json, merge, wait_until};

use crate::site::{HEALTH, assert_complains_once, fairlead, host_faults, occupy};

fn balanced(name: &str) -> Service {
    Service { external_local: true, ..Service::exposed(name) }
}

/// Waits until both addresses name this Service with this many endpoints.
#[track_caller]
fn answer(cluster: &Cluster, node: Ips, service: &Service, local_endpoints: u32) -> Response {
    let [response, _] = node.both().map(|ip| {
        eventually(|| match cluster.outside.http("GET", SocketAddr::new(ip, service.health_check_port), "/any") {
            Ok(response)
                if response.json()["localEndpoints"] == local_endpoints
                    && response.json()["service"]["name"] == service.name =>
            {
                Ok(response)
            }
            other => Err(format!("{ip} answers {other:?}")),
        })
    });
    response
}

#[track_caller]
fn assert_closes(cluster: &Cluster, node: Ips, port: u16) {
    for ip in node.both() {
        wait_until("the port to close", || cluster.outside.dial(SocketAddr::new(ip, port)).is_err());
    }
}

#[test]
fn the_port_follows_its_service() {
    let (cluster, web) = (Cluster::from_manifests(), balanced("web"));
    let node = cluster.node_a.ips;
    let proxy = cluster.proxy(&fairlead(), &cluster.node_a).start();

    cluster.deploy(&web, [cluster.a1.endpoint(), cluster.a2.endpoint(), cluster.b1.endpoint()]);
    let response = answer(&cluster, node, &web, 2);
    let body = format!(
        "{{\n\t\"service\": {{\n\t\t\"namespace\": \"{}\",\n\t\t\"name\": \"web\"\n\t}},\n\t\"localEndpoints\": 2,\n\t\
         \"serviceProxyHealthy\": true\n}}",
        cluster.namespace
    );
    assert_eq!((response.status, &response.body), (200, &body));
    assert_eq!(response.header("content-type"), Some("application/json"));
    assert_eq!(response.header("x-content-type-options"), Some("nosniff"));
    assert_eq!(response.header("x-load-balancing-endpoint-weight"), Some("2"));

    cluster.set_endpoints(&web, [cluster.a1.endpoint().draining(), cluster.b1.endpoint()]);
    assert_eq!(answer(&cluster, node, &web, 0).status, 503);

    let heir = Service { health_check_port: web.health_check_port, ..balanced("heir") };
    cluster.delete(web.json());
    cluster.deploy(&heir, [cluster.a1.endpoint()]);
    assert_eq!(answer(&cluster, node, &heir, 1).status, 200);

    // A Node that is leaving fails the proxy's own probe, and no Service's.
    cluster.apply(merge(cluster.node_a.object(), json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}})));
    wait_until("/healthz to fail", || proxy.get(HEALTH, "/healthz").status == 503);
    assert_eq!(answer(&cluster, node, &heir, 1).status, 200);

    cluster.delete(heir.json());
    assert_closes(&cluster, node, heir.health_check_port);
}

#[test]
fn the_port_follows_the_node_addresses() {
    let (cluster, web) = (Cluster::from_manifests(), balanced("web"));
    let (first, second) = (cluster.node_a.ips, cluster.node_a.second.ips);
    let _proxy = cluster.proxy(&fairlead(), &cluster.node_a).start();
    cluster.deploy(&web, [cluster.a1.endpoint()]);
    answer(&cluster, first, &web, 1);
    assert_closes(&cluster, second, web.health_check_port);

    let addresses = second.both().map(|ip| json!({"type": "InternalIP", "address": ip}));
    cluster.apply(merge(cluster.node_a.object(), json!({"status": {"addresses": addresses}})));
    answer(&cluster, second, &web, 1);
    assert_closes(&cluster, first, web.health_check_port);
}

#[test]
fn a_port_in_use_is_reported_once_and_taken_when_it_comes_free() {
    let (cluster, web) = (Cluster::from_manifests(), balanced("web"));
    let holder = occupy(&cluster.node_a, web.health_check_port);
    let proxy = cluster.proxy(&fairlead(), &cluster.node_a).flag("--nodeport-addresses=0.0.0.0/0,::/0").start();
    cluster.deploy(&web, [cluster.a1.endpoint()]);
    cluster.b1.to(web.node_port(cluster.node_a.ips).only(Family::V4)).reaches(&["a1"]);
    cluster.set_endpoints(&web, [cluster.a1.endpoint(), cluster.a2.endpoint()]);
    cluster.settle(&[&cluster.node_a]);

    drop(holder);
    assert_eq!(answer(&cluster, cluster.node_a.second.ips, &web, 2).status, 200);
    assert_complains_once(&proxy, "health check port");
    assert_eq!(host_faults(&proxy, "listen"), Some(1.0));
}
