//! Service semantics, decided once, with no I/O, clock or async.

mod event;
mod net;
mod objects;

pub use event::{Event, Update};
pub use net::{Family, PerFamily, Protocol, parse_cidr, parse_ip};
pub use objects::{
    Conditions, Endpoint, EndpointSlice, Exposure, Hints, Ingress, Keyed, Name, Node, ObjectKey, Service, ServiceCidr,
    ServicePort, ServiceType, SlicePort, TrafficPolicy,
};
