//! Chooses the proxy mode: the one asked for, or the first of its fallbacks that this node can run.

mod switch;
mod userspace;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Result, bail};
use fairlead_config::{Config, Mode};
use fairlead_core::{Family, PerFamily};
use fairlead_dataplane::iptables::{self, IptablesMode};
use fairlead_dataplane::ipvs::{self, IpvsMode};
use fairlead_dataplane::leftovers::{self, Spared};
use fairlead_dataplane::nftables::NftablesMode;
use fairlead_dataplane::{Dataplane, Error, Incident, Observer};
use tracing::warn;

pub use self::switch::Switch;
pub use self::userspace::RelayInstruments;

pub struct Chosen {
    pub mode: Mode,
    /// Why the modes before it were passed over, if any were.
    pub fallback: Option<String>,
    /// Those of the node's families that the mode can serve.
    pub families: PerFamily<bool>,
    pub dataplane: Box<dyn Dataplane>,
    pub relay: Option<Arc<RelayInstruments>>,
    observer: Arc<LateObserver>,
}

/// Probes the kernel, and writes no rule or sysctl.
pub fn choose(config: &Config, families: PerFamily<bool>) -> Result<Chosen> {
    let mut reasons = Vec::new();
    for &mode in [config.mode].iter().chain(&config.fallback_modes) {
        let observer = Arc::<LateObserver>::default();
        let relay = Arc::<RelayInstruments>::default();
        match open(mode, config, families, observer.clone(), &relay) {
            Ok(dataplane) => {
                let fallback = (!reasons.is_empty()).then(|| reasons.join("; "));
                if let Some(reason) = &fallback {
                    warn!(requested = %config.mode, %mode, reason, "Falling back to another proxy mode");
                }
                let families = PerFamily::from_fn(|family| families[family] && dataplane.serves(family));
                let relay = (mode == Mode::Userspace).then_some(relay);
                return Ok(Chosen { mode, fallback, families, dataplane, relay, observer });
            }
            Err(error) if error.is_missing_capability() => reasons.push(format!("the {mode} mode cannot run: {error}")),
            Err(error) => return Err(error.into()),
        }
    }
    bail!("{}", reasons.join("; "))
}

/// `mode` is a fallback if it is not `config.mode`, whose masquerade settings and NodePort addresses it then keeps.
fn open(
    mode: Mode,
    config: &Config,
    families: PerFamily<bool>,
    observer: Arc<dyn Observer>,
    relay: &Arc<RelayInstruments>,
) -> Result<Box<dyn Dataplane>, Error> {
    Ok(match mode {
        Mode::Iptables => {
            // A fallback opens nothing that the requested mode would not.
            let is_wanted = mode == config.mode && config.localhost_node_ports;
            let settings = iptables::Settings {
                families,
                masquerade_bit: config.masquerade.bit,
                localhost_node_ports: is_wanted && config.node_port_addresses.admit_ipv4_loopback(),
                sync_period: config.sync.period,
                init_only: config.init_only,
            };
            Box::new(IptablesMode::open(settings, observer)?)
        }
        Mode::Ipvs => Box::new(IpvsMode::open(ipvs_options(config), families, observer)?),
        Mode::Nftables => Box::new(NftablesMode::open(config.masquerade.bit, observer)?),
        Mode::Userspace => Box::new(userspace::open(config, families, observer, relay)?),
    })
}

fn ipvs_options(config: &Config) -> ipvs::Options {
    let given = config.ipvs.clone();
    ipvs::Options {
        scheduler: given.scheduler,
        exclude_cidrs: given.exclude_cidrs,
        strict_arp: given.strict_arp,
        timeouts: [given.tcp_timeout, given.tcp_fin_timeout, given.udp_timeout],
        masquerade_bit: config.masquerade.bit,
        sync_period: config.sync.period,
    }
}

impl Chosen {
    /// The instruments depend on the mode, so they come after it.
    pub fn report_to(&self, observer: impl Observer + 'static) {
        self.observer.0.get_or_init(|| Box::new(observer));
    }

    /// The least time from the end of one sync of changes to the start of the next.
    pub fn min_sync_period(&self, config: &Config) -> Duration {
        // Where a change is cheap, the default period would only delay it.
        let is_cheap = self.mode != Mode::Iptables;
        if is_cheap && config.sync.min_period_is_default { Duration::ZERO } else { config.sync.min_period }
    }
}

/// `--cleanup`
pub fn clean_up(ipvs: bool) -> Result<()> {
    let failures = leftovers::remove(Spared { ipvs: !ipvs, ..Spared::default() }).failures;
    if failures.is_empty() { Ok(()) } else { bail!("{}", switch::in_words(&failures)) }
}

#[derive(Default)]
struct LateObserver(OnceLock<Box<dyn Observer>>);

impl Observer for LateObserver {
    fn wake(&self) {
        self.0.get().inspect(|observer| observer.wake());
    }

    fn progress(&self) {
        self.0.get().inspect(|observer| observer.progress());
    }

    fn incident(&self, family: Family, incident: Incident) {
        self.0.get().inspect(|observer| observer.incident(family, incident));
    }
}
