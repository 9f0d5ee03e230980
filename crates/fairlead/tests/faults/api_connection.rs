//! The connection to the API server dies, and nothing says so.

use std::time::{Duration, Instant};

use fairlead_testbed::addresses::API_PORT;
use fairlead_testbed::{Endpoint, Ips, Service};

use crate::scene::{Scene, drop_arriving};

const BOUND: Duration = Duration::from_secs(15);

#[track_caller]
fn assert_catches_up(mut scene: Scene, died: Instant, reason: &str) {
    scene.assert_web_moves_within(BOUND.saturating_sub(died.elapsed()));
    scene.proxy.wait_until_ready();
    scene.assert_reported(reason);
    scene.assert_undisturbed();
}

#[test]
fn a_watch_that_dies_in_a_relay_is_replaced_within_15_s() {
    let scene = Scene::with_api();
    scene.relay().abandon_open();
    let died = Instant::now();
    scene.move_web();
    assert_catches_up(scene, died, "disconnected");
}

#[test]
fn a_watch_that_dies_in_the_network_is_replaced_within_15_s() {
    let scene = Scene::with_api();
    let sockets = scene.node_a.run(&["ss", "-Htn", "state", "established", &format!("dport = :{API_PORT}")]);
    let local = sockets.split_whitespace().nth(2).expect("the proxy has a connection");
    let (_, port) = local.rsplit_once(':').unwrap();
    drop_arriving(&scene.control, &format!("tcp sport {port}"));
    drop_arriving(&scene.node_a, &format!("tcp sport {API_PORT} tcp dport {port}"));
    let died = Instant::now();
    scene.move_web();
    assert_catches_up(scene, died, "disconnected");
}

#[test]
fn a_list_that_dies_is_repeated_within_15_s_and_no_part_of_it_is_applied() {
    let mut scene = Scene::with_api();
    // Its slices come first in the list, and are longer than the connection's life.
    let endpoints = (0..1000).map(|number| Endpoint::new(Ips::of_pod(9, 0).plus(number)));
    scene.set_endpoints(&Service::new("bulk"), endpoints);
    scene.restart(|scene| {
        scene.move_web();
        scene.relay().abandon_next_after(30_000);
    });
    assert_catches_up(scene, Instant::now(), "disconnected");
}

#[test]
fn a_handshake_that_dies_is_repeated_within_15_s() {
    let scene = Scene::with_api();
    scene.relay().abandon_next_after(0);
    scene.relay().cut();
    let died = Instant::now();
    scene.move_web();
    scene.wait_until_unready("stale");
    assert_catches_up(scene, died, "unreachable");
}
