//! A cluster whose node-a uses one of iptables' backends.

use std::fs;
use std::ops::Deref;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use fairlead_testbed::{Cluster, Launch, Program, Proxy, Service, eventually, iptables, scratch_dir};
use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_fairlead");
pub const BACKENDS: [&str; 2] = ["nft", "legacy"];

pub struct Stage {
    pub backend: &'static str,
    /// Holds the iptables lock, and programs that come first on the proxy's PATH.
    folder: TempDir,
    cluster: Cluster,
}

impl Stage {
    pub fn new(backend: &'static str) -> Self {
        Self::on(Cluster::from_manifests(), backend)
    }

    pub fn on(cluster: Cluster, backend: &'static str) -> Self {
        let stage = Self { backend, folder: scratch_dir(), cluster };
        stage.iptables("-t mangle -N KUBE-IPTABLES-HINT");
        stage
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn ours(&self, mode: &str) -> Launch {
        self.launch(&Program::fairlead(BINARY), mode)
    }

    pub fn launch(&self, program: &Program, mode: &str) -> Launch {
        let path = format!("{}:{}", self.folder.path().display(), std::env::var("PATH").unwrap());
        let launch = self.proxy(program, &self.node_a).without("--proxy-mode").without("--fallback-modes");
        (launch.flags(&[&format!("--proxy-mode={mode}"), "--iptables-min-sync-period=0"]).env("PATH", &path))
            .env("XTABLES_LOCKFILE", self.path("lock").to_str().unwrap())
    }

    /// Puts a bash script in the place of a program.
    pub fn script(&self, name: &str, body: &str) {
        let install = format!("cat > '{}'", self.path(name).display());
        // Written by another process, or a child that another test forks meanwhile would hold the file busy.
        self.node_a.run_with_input(&["sh", "-c", &install], &format!("#!/bin/bash\n{body}\n"));
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(0o755)).unwrap();
    }

    /// Has each `iptables-restore` run `hook` first, with its input in `$input`.
    pub fn hook_restores(&self, hook: &str) {
        for family in ["iptables", "ip6tables"] {
            let name = format!("{family}-{}-restore", self.backend);
            self.script(&name, &format!("input=$(cat)\n{hook}\nPATH=${{PATH#*:}} exec {name} \"$@\" <<< \"$input\""));
        }
    }

    /// Runs one command in both families. The arguments are split by a shell.
    #[track_caller]
    pub fn iptables(&self, arguments: &str) {
        let (lock, backend) = (self.path("lock"), self.backend);
        let both = ["iptables", "ip6tables"].map(|program| format!("{program}-{backend} -w {arguments}")).join("; ");
        self.node_a.run(&["sh", "-ec", &format!("export XTABLES_LOCKFILE='{}'; {both}", lock.display())]);
    }

    pub fn rules(&self) -> Vec<String> {
        iptables::rules(&self.node_a, self.backend)
    }

    pub fn rules_with(&self, text: &str) -> Vec<String> {
        self.rules().into_iter().filter(|rule| rule.contains(text)).collect()
    }

    /// Deploys a Service with every kind of frontend on a2, and starts the iptables mode.
    pub fn serving(&self, launch: &Launch) -> (Proxy, Service) {
        let web = Service::exposed("web");
        self.deploy(&web, [self.a2.endpoint()]);
        let proxy = launch.start();
        self.a1.to(web.cluster_ip()).reaches(&["a2"]);
        (proxy, web)
    }
}

impl Deref for Stage {
    type Target = Cluster;
    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

/// Waits until `/readyz` has this status and says `words`.
#[track_caller]
pub fn wait_for_readyz(proxy: &Proxy, status: u16, words: &str) {
    eventually(|| match proxy.get(Proxy::HEALTH_PORT, "/readyz") {
        answer if answer.status == status && answer.body.contains(words) => Ok(()),
        answer => Err(format!("/readyz should say {status} and {words:?}, and says {}", answer.body)),
    });
}

/// The lines that only one side has, each marked with its side.
pub fn same_rules(held: &[String], wanted: &[String]) -> Result<(), String> {
    let only = |mark, one: &[String], other: &[String]| {
        String::from_iter(one.iter().filter(|line| !other.contains(line)).map(|line| format!("\n{mark} {line}")))
    };
    (held == wanted).then_some(()).ok_or_else(|| only("extra", held, wanted) + &only("missing", wanted, held))
}

pub fn route_localnet(stage: &Stage) -> String {
    stage.node_a.enter(|| fs::read_to_string("/proc/sys/net/ipv4/conf/all/route_localnet")).unwrap().trim().into()
}
