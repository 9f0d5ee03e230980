//! Another program changes our tables.

use fairlead_testbed::nftables::{Tampering, generations};
use fairlead_testbed::{Injection, Signal, eventually_within, wait_until};
use rustix::net::sockopt::set_socket_recv_buffer_size;

use super::{REPAIRS, netlink_sockets, scene};
use crate::scene::{SECOND, Scene};

const COMMITS: &str = "fairlead_commit_duration_seconds_count";

/// No more than a proxy repairs without backing off.
fn assert_each_is_repaired(tamperings: &[Tampering]) {
    let mut scene = scene();
    let rules = scene.launch.rules();
    for (done, tampering) in (1..).zip(tamperings) {
        println!("{}", tampering.name);
        scene.assert_undisturbed();
        let commits = scene.proxy.count(COMMITS, &[]);
        tampering.apply(&scene.node_a, scene.steady.cluster_ips);
        eventually_within(SECOND, || {
            (scene.proxy.count(COMMITS, &[]) > commits).then_some(()).ok_or("no repair began")
        });
        let repairs = |scene: &Scene| scene.proxy.count(REPAIRS, &[("cause", "other_writer")]) as usize;
        wait_until("both families are repaired", || repairs(&scene) >= 2 * done);

        scene.start_traffic();
        scene.launch.wait_for_rules(&rules);
        scene.proxy.wait_until_ready();
        assert_eq!((repairs(&scene), scene.logged(&["Repaired the rules", "nft (process"])), (2 * done, 2 * done));
    }
    scene.assert_undisturbed();
}

#[test]
fn repair_of_a_table_or_chain_begins_within_1_s() {
    assert_each_is_repaired(&Tampering::ALL[..8]);
}

#[test]
fn repair_of_a_policy_rule_or_element_begins_within_1_s() {
    assert_each_is_repaired(&Tampering::ALL[8..]);
}

#[test]
fn an_idle_proxy_reads_nothing_and_ignores_other_tables() {
    let mut scene = scene();
    let calls = Injection::start(&scene.proxy, "sync", "sendto:error=EIO");
    scene.node_a.run(&["nft", "add table ip other; add table inet kube-proxy; add chain ip other chain1"]);
    std::thread::sleep(3 * SECOND);
    assert_eq!((calls.hits(), scene.proxy.count(REPAIRS, &[])), (0, 0.0));
    scene.assert_undisturbed();
}

#[test]
fn damage_hidden_in_a_flood_of_notifications_is_repaired() {
    let mut scene = scene();
    let rules = scene.launch.rules();
    // Filling the buffer at its real size would take a million notifications.
    for (socket, _) in netlink_sockets(&scene.proxy).iter().filter(|(_, hears)| *hears) {
        set_socket_recv_buffer_size(socket, 8192).unwrap();
    }
    scene.proxy.signal(Signal::STOP);
    let flood = String::from_iter((0..2000).map(|number| format!("add chain ip other chain{number}\n")));
    scene.node_a.run_with_input(&["nft", "-f", "-"], &format!("add table ip other\n{flood}"));
    scene.node_a.run(&["nft", "flush chain ip kube-proxy nat-output"]);
    scene.proxy.signal(Signal::CONT);

    scene.launch.wait_for_rules(&rules);
    assert_eq!(scene.proxy.count(REPAIRS, &[("cause", "lost_notifications")]), 2.0);
    assert_eq!(scene.logged(&["Repaired the rules", "IPv4"]), 1);
    scene.assert_undisturbed();
}

#[test]
fn a_writer_that_keeps_fighting_meets_a_back_off_that_holds_up_no_change() {
    let mut scene = scene();
    let rules = scene.launch.rules();
    let meddle = || scene.node_a.run(&["nft", "add rule ip kube-proxy filter-input counter"]);
    let backoffs = || scene.proxy.count("fairlead_repair_backoffs_total", &[]);
    eventually_within(60 * SECOND, || {
        meddle();
        (backoffs() > 0.0).then_some(()).ok_or("repairs have not backed off")
    });
    let repairs = scene.proxy.count(REPAIRS, &[]);
    eventually_within(30 * SECOND, || {
        meddle();
        (scene.proxy.count(REPAIRS, &[]) > repairs).then_some(()).ok_or("repairs have stopped")
    });
    meddle();
    scene.wait_until_unready("rules");
    scene.move_web();
    scene.assert_web_moves_within(SECOND);
    scene.set_endpoints(&scene.web, [scene.a2.endpoint()]);

    scene.launch.wait_for_rules(&rules);
    scene.proxy.wait_until_ready();
    assert!(scene.proxy.count(REPAIRS, &[]) <= repairs + 2.0);
    assert_eq!((backoffs(), scene.logged(&["repairs now back off"]), generations(&scene.node_a)), (1.0, 1, 1));
    scene.assert_undisturbed();
}

#[test]
fn a_panic_in_the_thread_that_watches_the_rules_ends_the_process_and_the_rules_stay() {
    let mut scene = scene();
    let _injection = Injection::start(&scene.proxy, "watchman", "recvfrom:error=EIO");
    scene.node_a.run(&["nft", "add table ip other"]);
    assert_eq!(scene.proxy.wait().code(), Some(2));
    assert_eq!(scene.logged(&["the rules can no longer be watched"]), 1);
    scene.assert_undisturbed();
}
