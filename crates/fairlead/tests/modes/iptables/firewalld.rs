//! firewalld's signals, through a real bus on a private socket.

use std::fs;
use std::process::Command;

use fairlead_testbed::{Program, eventually};
use rustbus::connection::Timeout;
use rustbus::standard_messages::request_name;
use rustbus::{DuplexConn, MessageBuilder};

use crate::stage::{BINARY, Stage};

const NAME: &str = "org.fedoraproject.FirewallD1";

#[test]
fn a_restart_and_a_reload_each_bring_a_repair() {
    let stage = Stage::new("legacy");
    let (run, config) = (stage.path("run"), stage.path("bus.conf"));
    let socket = run.join("dbus/system_bus_socket");
    fs::create_dir_all(socket.parent().unwrap()).unwrap();
    stage.script(
        "proxy",
        &format!("exec unshare -m sh -ec 'mount --bind {run:?} /var/run; exec \"$@\"' sh {BINARY:?} \"$@\""),
    );
    let launch = stage.launch(&Program::fairlead(stage.path("proxy")), "iptables");
    let (proxy, _) = stage.serving(&launch.flags(&["--iptables-sync-period=1h", "-v=2"]));

    // The bus comes up after the proxy.
    let policy = r#"<policy context="default"><allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/></policy>"#;
    fs::write(&config, format!("<busconfig><listen>unix:path={}</listen>{policy}</busconfig>", socket.display()))
        .unwrap();
    let mut daemon = Command::new("dbus-daemon");
    daemon.arg("--nofork").arg("--config-file").arg(config);
    let _daemon = stage.node_a.spawn(daemon);
    proxy.wait_for_log("Listening for firewalld");
    let mut firewalld = DuplexConn::connect_to_bus(nix::sys::socket::UnixAddr::new(&socket).unwrap(), false).unwrap();
    firewalld.send_hello(Timeout::Infinite).unwrap();

    let reloaded = MessageBuilder::new().signal(NAME, "Reloaded", "/org/fedoraproject/FirewallD1").build();
    for (repairs, message) in [(2, request_name(NAME, 0)), (4, reloaded)] {
        // A rule of the same size, which polling cannot see.
        stage.iptables("-t nat -R KUBE-MARK-MASQ 1 -j MARK --or-mark 1");
        firewalld.send.send_message_write_all(&message).unwrap();
        let logged = || proxy.log().matches("firewalld reloaded or restarted").count();
        eventually(|| (logged() == repairs).then_some(()).ok_or("no repair is logged"));
        assert_eq!(stage.rules_with("--set-xmark 0x4000/0x4000").len(), 2);
    }
}
