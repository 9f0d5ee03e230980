//! Random changes and faults under continuous traffic. `docs/reliability.md` says how to run it.
//!
//! Both nodes run a proxy and meet every fault, except that only node-a's is killed: a leak would not show in a
//! process that keeps being restarted.

#![cfg(target_os = "linux")]

mod changes;
mod clients;
mod faults;
mod usage;

use std::collections::BTreeMap;
use std::env;
use std::time::{Duration, Instant};

use fairlead_testbed::{Cluster, Launch, Program, Proxy};
use fastrand::Rng;

use self::changes::Changes;
use self::clients::Clients;
use self::usage::Usage;

/// With this between faults, repairs stay rarer than those of a fight, which the proxy would slow down.
const CALM: Duration = Duration::from_millis(1500);

struct Soak<'a> {
    cluster: &'a Cluster,
    rng: Rng,
    /// For node-a and node-b.
    launches: [Launch; 2],
    proxies: [Proxy; 2],
    changes: Changes<'a>,
    clients: Clients,
    faults: BTreeMap<&'static str, u64>,
}

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number")))
}

fn launches(cluster: &Cluster) -> [Launch; 2] {
    let program = Program::under_test(env!("CARGO_BIN_EXE_fairlead"));
    cluster.nodes().map(|node| cluster.proxy(&program, node))
}

#[test]
fn changes_and_faults_leave_no_trace() {
    let seed = setting("FAIRLEAD_SOAK_SEED", 1);
    let duration = Duration::from_secs(setting("FAIRLEAD_SOAK_SECONDS", 30));
    println!("soak: seed {seed}, at least {duration:?}");
    let (cluster, mut rng) = (Cluster::exclusive(), Rng::with_seed(seed));
    let launches = launches(&cluster);
    let proxies = launches.each_ref().map(Launch::start);
    let mut changes = Changes::new(&cluster, rng.fork());
    let clients = Clients::start(&cluster, &mut changes);
    let mut soak = Soak { cluster: &cluster, rng, launches, proxies, changes, clients, faults: BTreeMap::new() };

    let (began, mut usage) = (Instant::now(), Usage::default());
    let mut deck = faults::deck(&mut soak.rng);
    let least = deck.len();
    for round in 0.. {
        if round >= least && began.elapsed() >= duration {
            break;
        }
        if deck.is_empty() {
            deck = faults::deck(&mut soak.rng);
        }
        soak.changes.make_for(CALM);
        soak.suffer(deck.pop().expect("just refilled"));
        usage.sample(began.elapsed(), &soak.proxies[1]);
    }

    let tally = soak.clients.finish();
    println!("ran for      {:.0?}", began.elapsed());
    println!("changes      {}", soak.changes.made);
    println!("faults       {}", soak.faults.values().sum::<u64>());
    soak.faults.iter().for_each(|(name, count)| println!("  {count:6}  {name}"));
    print!("{tally}{usage}");
    tally.assert_none_failed();
    usage.assert_memory_is_flat();

    let twin = cluster.twin();
    for ((fresh, launch), proxy) in self::launches(&twin).iter().zip(&soak.launches).zip(&soak.proxies) {
        let (newcomer, name) = (fresh.start(), proxy.host.name());
        newcomer.wait_until_ready();
        let rules = fresh.rules();
        assert!(rules.len() > 100, "a fresh start wrote next to nothing: {rules:?}");
        launch.wait_for_rules(&rules);
        usage::assert_no_more_descriptors(proxy, &newcomer);
        let descriptors = (proxy.descriptors(), newcomer.descriptors());
        println!("{name}       equals a fresh start in {} lines of rules; descriptors {descriptors:?}", rules.len());
    }
}
