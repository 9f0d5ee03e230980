//! From a Service's slices to the sets of backends of one port.

use std::net::IpAddr;

use crate::net::Family;
use crate::objects::{Conditions, Endpoint, EndpointSlice, Hints, Name, ServicePort};
use crate::plan::{Backend, Backends};

/// This node, as endpoints and their hints name it.
#[derive(Clone, Copy)]
pub(crate) struct Place<'a> {
    pub node: &'a str,
    pub zone: Option<&'a str>,
    pub node_hints: bool,
}

pub(crate) struct Selection {
    pub cluster: Backends,
    pub local: Backends,
    pub serving: Backends,
    /// False when `local` holds the terminating fallback.
    pub local_is_ready: bool,
}

#[derive(Clone, Copy)]
struct Candidate<'a> {
    /// The address as a number, which sorts much faster than an `IpAddr`.
    order: u128,
    port: u16,
    local: bool,
    /// A copy, so that the passes over a large Service stay within this array.
    conditions: Conditions,
    endpoint: &'a Endpoint,
}

impl Candidate<'_> {
    fn ready(&self) -> bool {
        self.conditions.ready
    }

    fn draining(&self) -> bool {
        self.conditions.serving && self.conditions.terminating
    }

    /// Of several copies the greatest stands, so that a dead pod cannot hide a live one that reuses its address, and
    /// the order of the slices cannot matter.
    fn merit(&self) -> impl Ord {
        let conditions = self.conditions;
        (!conditions.terminating, conditions.ready, conditions.serving, self.local, &self.endpoint.hints)
    }

    fn hinted(&self, names: fn(&Hints) -> &[Name]) -> &[Name] {
        self.endpoint.hints.as_deref().map_or(&[], names)
    }
}

pub(crate) fn select(port: &ServicePort, family: Family, slices: &[EndpointSlice], place: Place<'_>) -> Selection {
    let candidates = candidates(port, family, slices, place);
    let serving = keep(&candidates, |it| it.ready() || it.conditions.serving);
    // The sets are often the same, and then share their memory.
    let subset = |wanted: &dyn Fn(&Candidate<'_>) -> bool| match candidates.iter().filter(|it| wanted(it)).count() {
        0 => None,
        count if count == serving.len() => Some(serving.clone()),
        _ => Some(keep(&candidates, wanted)),
    };
    let hinted = |names: fn(&Hints) -> &[Name], ours: &str| {
        let complete = candidates.iter().all(|it| !it.ready() || !it.hinted(names).is_empty());
        complete.then(|| subset(&|it| it.ready() && it.hinted(names).iter().any(|name| **name == *ours)))?
    };
    let cluster = (place.node_hints.then(|| hinted(|hints| &hints.nodes, place.node)).flatten())
        .or_else(|| hinted(|hints| &hints.zones, place.zone.filter(|zone| !zone.is_empty())?))
        .or_else(|| subset(&|it| it.ready()))
        .or_else(|| subset(&|it| it.draining()));
    let local_ready = subset(&|it| it.local && it.ready());
    let local_is_ready = local_ready.is_some();
    let local = local_ready.or_else(|| subset(&|it| it.local && it.draining()));
    Selection { cluster: cluster.unwrap_or_default(), local: local.unwrap_or_default(), serving, local_is_ready }
}

fn keep(candidates: &[Candidate<'_>], wanted: impl Fn(&Candidate<'_>) -> bool) -> Backends {
    let mut backends = Vec::with_capacity(candidates.len());
    let kept = candidates.iter().filter(|it| wanted(it));
    backends.extend(kept.map(|it| Backend { address: it.endpoint.address, port: it.port }));
    backends.into()
}

/// Sorted by address and port, with one copy of each.
fn candidates<'a>(
    port: &ServicePort,
    family: Family,
    slices: &'a [EndpointSlice],
    place: Place<'_>,
) -> Vec<Candidate<'a>> {
    let mut candidates = Vec::with_capacity(slices.iter().map(|slice| slice.endpoints.len()).sum());
    for slice in slices.iter().filter(|slice| slice.family == family) {
        for target in slice.ports.iter().filter(|target| target.protocol == port.protocol && target.name == port.name) {
            candidates.extend(slice.endpoints.iter().map(|endpoint| Candidate {
                order: match endpoint.address {
                    IpAddr::V4(address) => address.to_bits().into(),
                    IpAddr::V6(address) => address.to_bits(),
                },
                port: target.port,
                local: endpoint.node.as_deref() == Some(place.node),
                conditions: endpoint.conditions,
                endpoint,
            }));
        }
    }
    // The store keeps each slice sorted, and the stable sort only has to merge such runs.
    candidates.sort_by_key(|it| (it.order, it.port));
    candidates.dedup_by(|copy, kept| {
        let same = (copy.order, copy.port) == (kept.order, kept.port);
        if same && copy.merit() > kept.merit() {
            *kept = *copy;
        }
        same
    });
    candidates
}
