//! The connection is sound, and what comes over it is out of date.

use std::time::Instant;

use fairlead_testbed::{Cluster, Service, Treatment, eventually_within, stretched, wait_until};

use crate::scene::{SECOND, Scene};

#[test]
fn a_stalled_watch_is_overtaken_within_5_minutes_at_3_requests_a_minute() {
    let (mut scene, gateway) = Scene::behind_gateway();
    gateway.take_requests();
    gateway.treat(|target| if target.contains("watch=") { Treatment::Stall } else { Treatment::Pass });
    gateway.cut();
    let mut watches = 0;
    wait_until("all four watches have begun again", || {
        watches += gateway.take_requests().iter().filter(|target| target.contains("watch=")).count();
        watches >= 4
    });
    gateway.treat(|_| Treatment::Pass);
    scene.move_web();
    let began = Instant::now();
    std::thread::sleep(stretched(SECOND));
    scene.a1.to(scene.web.cluster_ip()).reaches(&["a2"]);
    gateway.take_requests();

    scene.assert_web_moves_within((300 * SECOND).saturating_sub(began.elapsed()));
    scene.proxy.wait_until_ready();
    let requests = gateway.take_requests();
    assert!(requests.len() as u64 <= 3 * began.elapsed().as_secs().div_ceil(60), "{requests:#?}");
    scene.assert_reported("behind");
    scene.assert_undisturbed();
}

#[test]
fn an_outage_fails_only_readyz_and_a_restored_etcd_is_followed_back() {
    let mut scene = Scene::on(Cluster::with_own_server(&[]), |launch| launch);
    scene.move_web();
    scene.api().back_up();
    // Enough to keep the version that the proxy holds above the restored one.
    let lost = Service::new("lost");
    for pod in scene.pods().iter().cycle().take(100) {
        scene.set_endpoints(&scene.web, [pod.endpoint()]);
    }
    scene.deploy(&lost, [scene.b2.endpoint()]);
    scene.a1.to(lost.cluster_ip()).reaches(&["b2"]);

    scene.api().roll_back();
    scene.wait_until_unready("stale");
    let refusals = || scene.proxy.count("fairlead_source_faults_total", &[("reason", "unreachable")]);
    wait_until("the proxy has tried several times", || refusals() >= 8.0);
    scene.assert_reported("unreachable");
    scene.a1.to(scene.web.cluster_ip()).reaches(&["b2"]);

    scene.api().restart();
    scene.assert_web_moves_within(300 * SECOND);
    eventually_within(300 * SECOND, || match scene.proxy.count("fairlead_ready", &[]) {
        1.0 => Ok(()),
        _ => Err("the proxy is not ready"),
    });
    scene.a1.to(lost.cluster_ip()).is_silent();
    assert!(scene.proxy.count("fairlead_source_relists_total", &[("resource", "services")]) > 0.0);
    scene.assert_undisturbed();
}
