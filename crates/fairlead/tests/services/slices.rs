//! From slices to the endpoints of a service port.

use fairlead_testbed::addresses::SECOND_BACKEND_PORT;
use fairlead_testbed::{Endpoint, Family, Port, Protocol, Service, json};

use crate::bed::{Bed, hits};

#[test]
fn ports_join_by_name_and_protocol() {
    let bed = Bed::new();
    let mut web = Service::new("web");
    web.ports = vec![
        Port::new("first", Protocol::Tcp, 80),
        Port { backend_port: SECOND_BACKEND_PORT, ..Port::new("second", Protocol::Tcp, 81) },
        Port { backend_port: SECOND_BACKEND_PORT, ..Port::new("datagrams", Protocol::Udp, 80) },
        Port::new("renamed", Protocol::Tcp, 82),
        Port::new("crossed", Protocol::Tcp, 83),
    ];
    let mut slice = web.slice([bed.a2.endpoint()]);
    slice.ports[3].name = "other".into();
    slice.ports[4].protocol = Protocol::Udp;
    slice.ports.reverse();
    bed.apply(web.json());
    bed.apply_slice(&slice);
    bed.settle();
    for (index, outcome) in ["a2", "a2:9090", "a2:9090", "refused", "refused"].into_iter().enumerate() {
        bed.a1.to(web.port(index).cluster_ip()).reaches(&[outcome]);
    }
}

#[test]
fn the_empty_port_name_is_a_name_like_any_other() {
    let bed = Bed::new();
    let mut web = Service::new("web");
    let named = web.slice([bed.b1.endpoint()]).named("named");
    web.ports[0].name.clear();
    bed.apply_slice(&named);
    bed.deploy(&web, [bed.a2.endpoint()]);
    bed.a1.to(web.cluster_ip()).reaches(&["a2"]);
}

#[test]
fn a_slice_joins_only_within_its_namespace() {
    let bed = Bed::new();
    let web = Service::new("namesake");
    for mut slice in web.slice([bed.b1.endpoint()]).objects() {
        slice["metadata"]["namespace"] = json!("default");
        bed.apply(slice);
    }
    bed.deploy(&web, [bed.a2.endpoint()]);
    bed.a1.to(web.cluster_ip()).reaches(&["a2"]);
}

#[test]
fn each_slice_gives_its_own_backend_port() {
    let bed = Bed::new();
    let web = Service::new("web");
    let mut second = web.slice([bed.a2.endpoint(), bed.b1.endpoint()]).named("second");
    second.ports[0].backend_port = SECOND_BACKEND_PORT;
    bed.apply_slice(&second);
    let unread = json!({"spec": {"ports": [{"name": "main", "port": 80, "targetPort": 7, "appProtocol": "grpc"}]}});
    bed.deploy_patched(&web, unread, [bed.a2.endpoint()]);
    bed.a1.to(web.cluster_ip()).reaches(&["a2", "a2:9090", "b1:9090"]);
}

#[test]
fn slices_come_and_go_before_and_after_their_service() {
    let bed = Bed::new();
    let web = Service::new("web");
    let extra = web.slice([bed.b1.endpoint(), bed.b2.endpoint()]).named("extra");
    bed.set_endpoints(&web, [bed.a2.endpoint()]);
    bed.apply(web.json());
    bed.a1.to(web.cluster_ip()).reaches(&["a2"]);
    bed.apply_slice(&extra);
    bed.a1.to(web.cluster_ip()).reaches(&["a2", "b1", "b2"]);
    bed.delete(web.json());
    bed.a1.to(web.cluster_ip()).is_silent();
    bed.apply(web.json());
    bed.a1.to(web.cluster_ip()).reaches(&["a2", "b1", "b2"]);
    for slice in extra.objects() {
        bed.delete(slice);
    }
    bed.a1.to(web.cluster_ip()).reaches(&["a2"]);
}

#[test]
fn an_endpoint_is_local_by_its_node_name_alone() {
    let bed = Bed::new();
    let web = Service { internal_local: true, ..Service::new("web") };
    let here = &bed.node_a.node_name;
    let endpoints = [
        Endpoint::new(bed.a1.ips),
        bed.a2.endpoint().on_node(&format!("{here}.example.test")),
        bed.b1.endpoint().on_node(here),
        bed.b2.endpoint(),
    ];
    bed.apply(web.json());
    bed.edit_slices(&web, &endpoints, |slice| slice["endpoints"][3]["zone"] = json!(bed.node_a.zone));
    bed.a1.to(web.cluster_ip()).reaches(&["b1"]);
}

#[test]
fn null_conditions_mean_ready_serving_and_not_terminating() {
    let bed = Bed::new();
    let web = Service::new("web");
    let (no, yes) = (Some(false), Some(true));
    bed.deploy(&web, [bed.a2.endpoint().conditions(None, None, None), bed.b1.endpoint()]);
    bed.a1.to(web.cluster_ip()).reaches(&["a2", "b1"]);
    // Null `serving` does not inherit from `ready`, and null `terminating` makes no fallback.
    bed.set_endpoints(&web, [bed.a2.endpoint().conditions(no, None, yes), bed.b1.endpoint().conditions(no, yes, None)]);
    bed.a1.to(web.cluster_ip()).reaches(&["a2"]);
}

#[test]
fn publish_not_ready_addresses_is_not_read() {
    let bed = Bed::new();
    let web = Service::new("web");
    bed.deploy_patched(&web, json!({"spec": {"publishNotReadyAddresses": true}}), [bed.a2.endpoint().unready()]);
    bed.a1.to(web.cluster_ip()).is_refused();
}

#[test]
fn duplicates_count_once_and_last_until_the_last_copy_goes() {
    let bed = Bed::new();
    let web = Service::new("web");
    bed.apply_slice(&web.slice(vec![bed.a2.endpoint(); 4]).named("copies"));
    bed.deploy(&web, [bed.a2.endpoint(), bed.a2.endpoint(), bed.b1.endpoint()]);
    for count in hits(&bed.a1, web.cluster_ip(), "b1", 600) {
        assert!((225..=375).contains(&count), "b1 got {count} of 600 connections, not about half");
    }
    bed.set_endpoints(&web, [bed.b1.endpoint()]);
    bed.a1.to(web.cluster_ip()).reaches(&["a2", "b1"]);
}

mod fairlead_only {
    use super::*;

    #[test]
    fn a_terminating_copy_never_hides_a_live_pod_with_its_address() {
        let bed = Bed::new();
        let web = Service::new("web");
        for pod in [&bed.a2, &bed.b1] {
            let (live, dead) = (pod.endpoint(), pod.endpoint().drained());
            for (first, second) in [(&live, &dead), (&dead, &live)] {
                bed.apply_slice(&web.slice([]).named("other"));
                bed.deploy(&web, [first.clone(), second.clone()]);
                bed.a1.to(web.cluster_ip()).reaches(&[pod.name()]);
                bed.apply_slice(&web.slice([second.clone()]).named("other"));
                bed.set_endpoints(&web, [first.clone()]);
                bed.a1.to(web.cluster_ip()).reaches(&[pod.name()]);
            }
        }
    }

    #[test]
    fn addresses_with_leading_zeros_are_decimal() {
        let bed = Bed::from_manifests();
        let web = Service::new("web");
        let padded = bed.a2.ips.v4.octets().map(|octet| format!("{octet:03}")).join(".");
        for (family, address) in [(Family::V4, padded), (Family::V6, bed.a2.ips.v6.to_string().to_uppercase())] {
            let mut slice = web.slice([bed.a2.endpoint()]).json(family);
            slice["endpoints"][0]["addresses"] = json!([address]);
            bed.apply(slice);
        }
        bed.apply(web.json());
        bed.a1.to(web.cluster_ip()).reaches(&["a2"]);
    }
}
