//! Single-stack Services, and what keeps the families apart.

use fairlead_testbed::{Family, Frontend, Service, json};

use crate::bed::Bed;

#[test]
fn a_single_stack_service_has_no_frontend_in_the_other_family() {
    let bed = Bed::forwarding_invalid_packets();
    for (own, other) in [(Family::V4, Family::V6), (Family::V6, Family::V4)] {
        let dual = Service::exposed(&own.name().to_lowercase());
        let _listeners = bed.answer_if_untouched(&dual);
        let single = Service { families: vec![own], ..dual.clone() };
        bed.apply(single.json());
        bed.set_endpoints(&dual, [bed.b1.endpoint()]);
        for frontend in bed.frontends(&single) {
            bed.outside.to(frontend).reaches(&["b1"]);
        }
        for (frontend, backend) in bed.external_frontends(&dual).into_iter().zip(["beyond", "beyond", "squatter"]) {
            bed.outside.to(frontend.only(other)).reaches(&[backend]);
        }
    }
}

#[test]
fn a_slice_feeds_its_own_family_alone() {
    let bed = Bed::new();
    let web = Service { families: vec![Family::V6, Family::V4], ..Service::exposed("web") };
    let assert_each_family_gets = |v4: &str, v6: &str| {
        for frontend in bed.frontends(&web) {
            bed.outside.to(frontend.only(Family::V4)).reaches(&[v4]);
            bed.outside.to(frontend.only(Family::V6)).reaches(&[v6]);
        }
    };
    bed.apply(web.json());
    bed.apply(web.slice([bed.a2.endpoint()]).json(Family::V4));
    assert_each_family_gets("a2", "refused");
    bed.apply(web.slice([bed.b1.endpoint()]).json(Family::V6));
    assert_each_family_gets("a2", "b1");
}

#[test]
fn a_service_gains_and_loses_its_second_family() {
    let bed = Bed::new();
    let dual = Service::exposed("web");
    let single = Service { families: vec![Family::V4], ..dual.clone() };
    let second: Frontend = dual.vip().only(Family::V6);
    let _beyond = bed.serve_beyond(second);
    bed.set_endpoints(&dual, [bed.a2.endpoint()]);
    for (service, backend) in [(&single, "beyond"), (&dual, "a2"), (&single, "beyond")] {
        bed.apply(service.json());
        bed.a1.to(single.vip()).reaches(&["a2"]);
        bed.a1.to(second).reaches(&[backend]);
    }
}

mod fairlead_only {
    use super::*;

    #[test]
    fn without_ip_families_the_cluster_ip_gives_the_family() {
        let bed = Bed::from_manifests();
        for family in Family::BOTH {
            let web = Service { families: vec![family], ..Service::new(&family.name().to_lowercase()) };
            let old_style = json!({"spec": {"ipFamilies": null, "ipFamilyPolicy": null, "clusterIPs": null}});
            bed.deploy_patched(&web, old_style, [bed.a2.endpoint()]);
            bed.a1.to(web.cluster_ip()).reaches(&["a2"]);
        }
    }
}
