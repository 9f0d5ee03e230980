//! What a source tells the core.

use crate::objects::{EndpointSlice, Node, ObjectKey, Service, ServiceCidr};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    Service(Update<Service>),
    Slice(Update<EndpointSlice>),
    ServiceCidr(Update<ServiceCidr>),
    Node(Update<Node>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Update<T> {
    /// A complete list, which replaces all objects of its kind. Each kind starts with one, even an empty one.
    Listed(Vec<T>),
    Put(T),
    /// The object is gone, or no longer counts. Its key may be unknown.
    Removed(ObjectKey),
}
