//! Hears of other writers' commits to the tables of one name.

use std::collections::BTreeSet;
use std::{fmt, mem};

use rustix::io::Errno;
use rustix::net::RecvFlags;

use super::Nftables;
use super::uapi::*;
use crate::socket::Socket;
use crate::wire::{self, Message};
use crate::{Error, Family};

const NFNLGRP_NFTABLES: u32 = 7;
const NFTA_GEN_PROC_PID: u16 = 2;
const NFTA_GEN_PROC_NAME: u16 = 3;

pub struct Monitor {
    socket: Socket,
    table: &'static str,
    tally: Tally,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notification {
    Commit(Commit),
    /// Some notifications were lost, so anything may have happened.
    Overrun,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Commit {
    /// What [`Nftables::generation`] gives once this commit is made.
    pub generation: u32,
    pub writer: Writer,
    /// Each table that changed: with a set's name where that set's elements did, and with `None` for anything else.
    pub changed: BTreeSet<(Family, Option<String>)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Writer {
    pub name: String,
    /// As the machine's first PID namespace numbers it.
    pub process_id: u32,
}

impl fmt::Display for Writer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (process {})", self.name, self.process_id)
    }
}

impl Nftables {
    /// The monitor does not hear of this socket's own commits.
    pub fn monitor(&self, table: &'static str) -> Result<Monitor, Error> {
        Ok(Monitor { socket: Socket::subscribe(NFNLGRP_NFTABLES, &self.0)?, table, tally: Tally::default() })
    }
}

impl Monitor {
    /// Blocks until there is something to tell.
    pub fn wait(&mut self) -> Result<Notification, Error> {
        loop {
            match self.socket.receive(RecvFlags::empty()) {
                Ok(datagram) => {
                    // A commit's last message comes in a datagram of its own.
                    let commits = wire::messages(datagram).filter_map(|message| self.tally.add(&message, self.table));
                    if let Some(commit) = commits.last() {
                        return Ok(Notification::Commit(commit));
                    }
                }
                Err(Errno::NOBUFS) => {
                    // The kernel drops all further notifications, without a word, until the queue has been emptied.
                    self.socket.drain(|_| {});
                    self.tally = Tally::default();
                    return Ok(Notification::Overrun);
                }
                Err(errno) => return Err(Error::refused("read notifications from nftables")(errno)),
            }
        }
    }
}

/// What the commit that is being told of has changed so far.
#[derive(Default)]
pub(super) struct Tally(BTreeSet<(Family, Option<String>)>);

impl Tally {
    pub(super) fn add(&mut self, message: &Message<'_>, table: &str) -> Option<Commit> {
        let attributes = message.attributes();
        if message.kind == NFT_MSG_NEWGEN {
            return (!self.0.is_empty()).then(|| Commit {
                generation: attributes.u32(NFTA_GEN_ID).unwrap_or_default(),
                writer: Writer {
                    name: attributes.text(NFTA_GEN_PROC_NAME).unwrap_or("unknown").to_owned(),
                    process_id: attributes.u32(NFTA_GEN_PROC_PID).unwrap_or_default(),
                },
                changed: mem::take(&mut self.0),
            });
        }
        if attributes.text(NFTA_TABLE_NAME)? == table {
            let is_element = [NFT_MSG_NEWSETELEM, NFT_MSG_DELSETELEM].contains(&message.kind);
            let set = attributes.text(NFTA_SET_NAME).filter(|_| is_element);
            self.0.insert((message.family()?, set.map(str::to_owned)));
        }
        None
    }
}
