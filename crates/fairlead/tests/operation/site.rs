//! One bare host with a folder of manifests, which is all that most of these tests need.

use std::fs;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::path::PathBuf;

use fairlead_testbed::{Host, Launch, Program, Proxy, Response, Value, eventually, scratch_dir};
use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_fairlead");
pub const HEALTH: u16 = Proxy::HEALTH_PORT;
pub const METRICS: u16 = Proxy::METRICS_PORT;
pub const NODE: &str = "lone";

pub fn fairlead() -> Program {
    Program::fairlead(BINARY)
}

pub fn local(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

pub struct Site {
    pub host: Host,
    folder: TempDir,
}

impl Site {
    pub fn new() -> Self {
        let site = Self { host: Host::new("lone"), folder: scratch_dir() };
        fs::create_dir(site.path("manifests")).unwrap();
        site
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn path_text(&self, name: &str) -> String {
        self.path(name).display().to_string()
    }

    pub fn proxy(&self) -> Launch {
        self.proxy_as(&[BINARY])
    }

    /// The usual flags, after a program and its first arguments.
    pub fn proxy_as(&self, command: &[&str]) -> Launch {
        let launch = Program::fairlead(command[0]).on(&self.host).without("--conntrack-max-per-core");
        launch.flags(&command[1..]).flags(&[
            "--conntrack-max-per-core=0",
            "--proxy-mode=nftables",
            &format!("--hostname-override={NODE}"),
            &format!("--manifests={}", self.path_text("manifests")),
        ])
    }

    /// Runs `script` first, with mounts of its own.
    pub fn proxy_after_mounting(&self, script: &str) -> Launch {
        self.proxy_as(&["unshare", "--mount", "sh", "-ec", &format!("{script}; exec \"$@\""), "sh", BINARY])
    }

    /// Creates or replaces a manifest in one step.
    pub fn put(&self, name: &str, object: Value) {
        fs::write(self.path("draft"), object.to_string()).unwrap();
        fs::rename(self.path("draft"), self.manifest(name)).unwrap();
    }

    pub fn manifest(&self, name: &str) -> PathBuf {
        self.path("manifests").join(format!("{name}.json"))
    }

    pub fn ruleset(&self) -> String {
        self.host.run(&["nft", "list", "ruleset"])
    }

    pub fn conntrack_sysctl(&self, name: &str) -> String {
        let path = format!("/proc/sys/net/netfilter/nf_conntrack_{name}");
        self.host.enter(|| fs::read_to_string(path)).unwrap().trim().into()
    }

    /// Sends these bytes, closes the sending side, and gives all of the answer.
    pub fn raw(&self, port: u16, request: &str) -> String {
        let mut stream = self.host.dial(local(port)).unwrap();
        // A server that refuses a long request may close before all of it is written.
        let _ = stream.write_all(request.as_bytes()).and_then(|()| stream.shutdown(Shutdown::Write));
        read_until_closed(&mut stream)
    }
}

#[track_caller]
pub fn read_until_closed(stream: &mut TcpStream) -> String {
    let mut answer = Vec::new();
    if let Err(error) = stream.read_to_end(&mut answer) {
        assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset, "the server kept the connection open");
    }
    String::from_utf8_lossy(&answer).into_owned()
}

/// Plays another program that holds a port.
pub fn occupy(host: &Host, port: u16) -> TcpListener {
    host.enter(|| TcpListener::bind((Ipv4Addr::UNSPECIFIED, port))).unwrap()
}

#[track_caller]
pub fn wait_for_status(proxy: &Proxy, port: u16, path: &str, status: u16) -> Response {
    eventually(|| match proxy.get(port, path) {
        response if response.status == status => Ok(response),
        response => Err(format!("{path} says {} {}", response.status, response.body)),
    })
}

/// The warnings and errors of a log in klog's text format.
pub fn complaints(log: &str) -> Vec<&str> {
    log.lines().filter(|line| line.starts_with(['W', 'E'])).collect()
}

/// Asserts that exactly one warning or error mentions `text`.
#[track_caller]
pub fn assert_complains_once(proxy: &Proxy, text: &str) {
    let log = proxy.log();
    assert_eq!(complaints(&log).iter().filter(|line| line.contains(text)).count(), 1, "{text:?} in:\n{log}");
}

pub fn host_faults(proxy: &Proxy, fault: &str) -> Option<f64> {
    proxy.metrics().sum("fairlead_host_faults_total", &[("fault", fault)])
}
