//! Finds out whether this node can run the mode, by trying each thing that it needs.

use std::net::Ipv4Addr;

use fairlead_core::Protocol;
use fairlead_netlink::Errno;
use fairlead_netlink::ipset::{Ipset, Kind};
use fairlead_netlink::ipvs::{Ipvs, LONGEST_SCHEDULER_NAME, VirtualServer};
use fairlead_netlink::link::Links;

use super::sockets::{Sockets, scheduling};
use crate::Error;
use crate::modules::{self, Modules};

/// An address for documentation, which kube-proxy tries too.
const TRIAL: (Ipv4Addr, u16) = (Ipv4Addr::new(198, 51, 100, 0), 20_000);

pub fn open(scheduler: &str) -> Result<Sockets, Error> {
    let mut ipvs = needing(modules::IPVS, Ipvs::open)?;
    let is_name = scheduler.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_');
    // The kernel takes `none` too, and then refuses every connection.
    if !is_name || scheduler.len() > LONGEST_SCHEDULER_NAME || scheduler == "none" {
        return Err(Error::Missing(format!("{scheduler:.40?} is not an IPVS scheduler; try rr")));
    }
    needing(Modules(&[&format!("ip_vs_{scheduler}")]), || try_scheduler(&mut ipvs, scheduler))?;
    let ipset = needing(modules::IPSET, || {
        let mut ipset = Ipset::open()?;
        Kind::ALL.into_iter().try_for_each(|kind| ipset.probe(kind)).map(|()| ipset)
    })?;
    let mut links = Links::open()?;
    needing(modules::DUMMY, || links.probe_dummy())?;
    Ok(Sockets { ipvs, ipset, links, interface: Default::default() })
}

fn needing<T>(modules: Modules<'_>, attempt: impl FnMut() -> Result<T, fairlead_netlink::Error>) -> Result<T, Error> {
    modules.retrying(attempt).map_err(|error| match Error::diagnose(error) {
        Error::Unsupported(error) => Error::Missing(format!(
            "{error}. The kernel lacks {}: mount /lib/modules, or load that on the host with modprobe -a",
            modules.0.join(" ")
        )),
        other => other,
    })
}

fn try_scheduler(ipvs: &mut Ipvs, scheduler: &str) -> Result<(), fairlead_netlink::Error> {
    let trial = VirtualServer { address: TRIAL.0.into(), protocol: Protocol::Tcp.number(), port: TRIAL.1 };
    let added = match ipvs.add(trial, scheduling(scheduler, 0)) {
        // Left by a run that was killed here.
        Err(error) if error.errno() == Some(Errno::EXIST) => ipvs.edit(trial, scheduling(scheduler, 0)),
        added => added,
    };
    added.and(ipvs.delete(trial))
}
