//! The faults. Each is over, and both proxies have caught up, before the next begins.

use std::thread::sleep;
use std::time::Duration;

use fairlead_testbed::nftables::Tampering;
use fairlead_testbed::{Injection, Signal, wait_until};
use fastrand::Rng;

use crate::Soak;

#[derive(Clone, Copy)]
pub enum Fault {
    Cut,
    Stall,
    SilentDeath,
    ServerRestart,
    Tampering,
    Refusal,
    Kill,
}

/// Every kind, in a random order.
pub fn deck(rng: &mut Rng) -> Vec<Fault> {
    use Fault::*;
    let mut deck = vec![Cut, Stall, SilentDeath, ServerRestart, Tampering, Tampering, Refusal, Kill, Kill];
    rng.shuffle(&mut deck);
    deck
}

impl Soak<'_> {
    pub fn suffer(&mut self, fault: Fault) {
        let (relay, a_while) = (self.cluster.relay(), Duration::from_millis(self.rng.u64(200..800)));
        let name = match fault {
            Fault::Cut => {
                relay.cut();
                "API: connection closed"
            }
            Fault::Stall => {
                relay.stall();
                self.changes.make_for(a_while);
                relay.resume();
                "API: connection stalled"
            }
            Fault::SilentDeath => {
                relay.abandon_open();
                self.changes.make_for(a_while);
                "API: connection died silently"
            }
            Fault::ServerRestart => {
                self.cluster.api().restart();
                "API: server killed and restarted"
            }
            Fault::Tampering if self.launches[0].mode() == "nftables" => self.tamper(),
            Fault::Refusal if self.launches[0].mode() == "nftables" => self.refuse(a_while),
            Fault::Tampering | Fault::Refusal => "NOT INJECTED: tampering and refusals, which need the nftables mode",
            Fault::Kill => self.kill(),
        };
        *self.faults.entry(name).or_default() += 1;
        self.changes.make_one();
        self.changes.settle();
        self.proxies.iter().for_each(|proxy| proxy.wait_until_ready());
        self.clients.assert_flows_live(name);
    }

    fn tamper(&mut self) -> &'static str {
        let tampering = Tampering::ALL[self.rng.usize(..Tampering::ALL.len())];
        let (proxy, cluster_ips) = (&self.proxies[self.rng.usize(..2)], self.clients.steady.cluster_ips);
        let repairs = || proxy.count("fairlead_repairs_total", &[]);
        let before = repairs();
        self.clients.while_damaged(|| {
            tampering.apply(&proxy.host, cluster_ips);
            wait_until("both families are repaired", || repairs() >= before + 2.0);
        });
        tampering.name
    }

    fn refuse(&mut self, duration: Duration) -> &'static str {
        let errno = ["ENOBUFS", "EMSGSIZE", "ENOMEM", "EBUSY"][self.rng.usize(..4)];
        let rule = format!("sendto:error={errno}:when=1+{}", self.rng.u8(1..4));
        let proxy = &self.proxies[self.rng.usize(..2)];
        let injection = Injection::start(proxy, "sync", &rule);
        self.changes.make_for(duration);
        while injection.hits() == 0 {
            self.changes.make_one();
            proxy.assert_running();
        }
        drop(injection);
        wait_until("nothing is left out", || proxy.count("fairlead_skipped", &[]) == 0.0);
        "the kernel refused writes"
    }

    /// The second kill lands somewhere in the start-up.
    fn kill(&mut self) -> &'static str {
        self.proxies[0].stop(Signal::KILL);
        self.changes.make_for(Duration::from_millis(200));
        let doomed = self.launches[0].spawn();
        sleep(Duration::from_millis(self.rng.u64(..300)));
        doomed.stop(Signal::KILL);
        self.proxies[0] = self.launches[0].start();
        "kill -9, and again during the restart"
    }
}
