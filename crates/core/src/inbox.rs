//! Events that await the planner. A later event replaces an earlier one for the same object, so a burst takes no more
//! room than the objects it touches.

use std::collections::{HashMap, HashSet};

use crate::event::{Event, Update};
use crate::objects::{EndpointSlice, Keyed, Node, ObjectKey, Service, ServiceCidr};

#[derive(Debug, Default)]
pub struct Inbox {
    pub(crate) services: Pending<Service>,
    pub(crate) slices: Pending<EndpointSlice>,
    pub(crate) service_cidrs: Pending<ServiceCidr>,
    pub(crate) nodes: Pending<Node>,
}

impl Inbox {
    pub fn push(&mut self, event: Event) {
        match event {
            Event::Service(update) => self.services.push(update),
            Event::Slice(update) => self.slices.push(update),
            Event::ServiceCidr(update) => self.service_cidrs.push(update),
            Event::Node(update) => self.nodes.push(update),
        }
    }

    /// How many Services and slices it holds or removes.
    pub fn len(&self) -> usize {
        self.services.len() + self.slices.len()
    }

    pub fn is_empty(&self) -> bool {
        self.services.is_empty() && self.slices.is_empty() && self.service_cidrs.is_empty() && self.nodes.is_empty()
    }
}

impl FromIterator<Event> for Inbox {
    fn from_iter<I: IntoIterator<Item = Event>>(events: I) -> Self {
        let mut inbox = Self::default();
        events.into_iter().for_each(|event| inbox.push(event));
        inbox
    }
}

#[derive(Debug)]
pub(crate) struct Pending<T> {
    /// The latest complete list.
    pub list: Option<Vec<T>>,
    /// What came after it. `None` is a removal.
    pub later: HashMap<ObjectKey, Option<T>>,
}

impl<T> Default for Pending<T> {
    fn default() -> Self {
        Self { list: None, later: HashMap::new() }
    }
}

impl<T: Keyed> Pending<T> {
    fn push(&mut self, update: Update<T>) {
        match update {
            Update::Listed(objects) => *self = Self { list: Some(objects), later: HashMap::new() },
            Update::Put(object) => drop(self.later.insert(object.key().clone(), Some(object))),
            Update::Removed(key) => drop(self.later.insert(key, None)),
        }
    }

    fn len(&self) -> usize {
        self.list.as_ref().map_or(0, Vec::len) + self.later.len()
    }

    fn is_empty(&self) -> bool {
        self.list.is_none() && self.later.is_empty()
    }

    /// The puts and removals, in order, that bring a store holding `known` up to date.
    pub fn into_edits(
        self,
        known: &mut dyn Iterator<Item = &ObjectKey>,
    ) -> impl Iterator<Item = (ObjectKey, Option<T>)> + use<T> {
        let mut unlisted = Vec::new();
        let mut known = known.peekable();
        if let Some(list) = self.list.as_ref().filter(|_| known.peek().is_some()) {
            let listed: HashSet<_> = list.iter().map(Keyed::key).collect();
            unlisted.extend(known.filter(|key| !listed.contains(key)).map(|key| (key.clone(), None)));
        }
        let listed = self.list.into_iter().flatten().map(|object| (object.key().clone(), Some(object)));
        unlisted.into_iter().chain(listed).chain(self.later)
    }
}
