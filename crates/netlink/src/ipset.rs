//! The ipset types that hold addresses and ports.

use std::net::IpAddr;

use rustix::io::Errno;

use crate::socket::Socket;
use crate::wire::{Attributes, Message, NLM_F_ACK, NLM_F_DUMP, Writer};
use crate::{Error, Family, address_from};

const NLA_F_NET_BYTEORDER: u16 = 0x4000;
const IPSET_PROTOCOL_MIN: u8 = 6;
const IPSET_CMD_CREATE: u16 = 0x602;
const IPSET_CMD_DESTROY: u16 = 0x603;
const IPSET_CMD_LIST: u16 = 0x607;
const IPSET_CMD_ADD: u16 = 0x609;
const IPSET_CMD_DEL: u16 = 0x60a;
const IPSET_CMD_TYPE: u16 = 0x60d;
const IPSET_ATTR_PROTOCOL: u16 = 1;
const IPSET_ATTR_SETNAME: u16 = 2;
const IPSET_ATTR_TYPENAME: u16 = 3;
const IPSET_ATTR_REVISION: u16 = 4;
const IPSET_ATTR_FAMILY: u16 = 5;
const IPSET_ATTR_DATA: u16 = 7;
const IPSET_ATTR_ADT: u16 = 8;
const IPSET_ATTR_IP: u16 = 1;
const IPSET_ATTR_PORT: u16 = 4;
const IPSET_ATTR_PORT_TO: u16 = 5;
const IPSET_ATTR_PROTO: u16 = 7;
const IPSET_ATTR_IP2: u16 = 20;
const IPSET_ATTR_CIDR2: u16 = 21;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Address,
    AddressPort,
    AddressPortAddress,
    AddressPortNetwork,
    Port,
}

impl Kind {
    pub const ALL: [Kind; 5] =
        [Self::Address, Self::AddressPort, Self::AddressPortAddress, Self::AddressPortNetwork, Self::Port];

    pub fn name(self) -> &'static str {
        match self {
            Self::Address => "hash:ip",
            Self::AddressPort => "hash:ip,port",
            Self::AddressPortAddress => "hash:ip,port,ip",
            Self::AddressPortNetwork => "hash:ip,port,net",
            Self::Port => "bitmap:port",
        }
    }

    /// The oldest that has SCTP. The `ipset` program cannot list a set whose revision is newer than itself.
    fn revision(self) -> u8 {
        u8::from(!matches!(self, Self::Address | Self::Port))
    }
}

/// A member of a set, with the parts that the set's kind has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Entry {
    pub address: Option<IpAddr>,
    pub protocol: Option<u8>,
    pub port: Option<u16>,
    pub second_address: Option<IpAddr>,
    /// Of the second address.
    pub prefix_len: Option<u8>,
}

pub struct Ipset(Socket);

impl Ipset {
    pub fn open() -> Result<Self, Error> {
        Socket::open().map(Self)
    }

    /// Fails if the kernel lacks this kind of set.
    pub fn probe(&mut self, kind: Kind) -> Result<(), Error> {
        self.command(&format!("use ipsets of type {}", kind.name()), IPSET_CMD_TYPE, |w| {
            w.put_text(IPSET_ATTR_TYPENAME, kind.name());
            w.put(IPSET_ATTR_FAMILY, &[Family::Ipv4.number()]);
        })
    }

    /// The set gets the kernel's default limit of 65,536 entries, since `ipset create -exist` fails on any other.
    pub fn create(&mut self, name: &str, kind: Kind, family: Family) -> Result<(), Error> {
        self.command(&format!("create the ipset {name}"), IPSET_CMD_CREATE, |w| {
            w.put_text(IPSET_ATTR_SETNAME, name);
            w.put_text(IPSET_ATTR_TYPENAME, kind.name());
            w.put(IPSET_ATTR_REVISION, &[kind.revision()]);
            w.put(IPSET_ATTR_FAMILY, &[if kind == Kind::Port { 0 } else { family.number() }]);
            w.nest(IPSET_ATTR_DATA, |w| {
                if kind == Kind::Port {
                    put_port(w, IPSET_ATTR_PORT, 0);
                    put_port(w, IPSET_ATTR_PORT_TO, u16::MAX);
                }
            });
        })
    }

    /// Fails with `EBUSY` while a rule uses the set.
    pub fn destroy(&mut self, name: &str) -> Result<(), Error> {
        self.command(&format!("destroy the ipset {name}"), IPSET_CMD_DESTROY, |w| w.put_text(IPSET_ATTR_SETNAME, name))
            .or_else(|error| error.unless(&[Errno::NOENT]))
    }

    /// `None` if there is no such set.
    pub fn list(&mut self, name: &str) -> Result<Option<Vec<Entry>>, Error> {
        let request = request(IPSET_CMD_LIST, NLM_F_DUMP, |w| w.put_text(IPSET_ATTR_SETNAME, name));
        let mut found = Vec::new();
        match self.0.request("list an ipset", &request, |message| found.extend(entries(message))) {
            Ok(()) => Ok(Some(found)),
            Err(error) => error.unless(&[Errno::NOENT]).map(|()| None),
        }
    }

    /// The entry may be there already. Fails with `ENOSPC` if the set is full.
    pub fn add(&mut self, name: &str, entry: &Entry) -> Result<(), Error> {
        self.command(&format!("add to the ipset {name}"), IPSET_CMD_ADD, |w| put_entry(w, name, entry))
    }

    /// The entry may be gone already.
    pub fn delete(&mut self, name: &str, entry: &Entry) -> Result<(), Error> {
        self.command(&format!("delete from the ipset {name}"), IPSET_CMD_DEL, |w| put_entry(w, name, entry))
    }

    fn command(&mut self, action: &str, command: u16, body: impl FnOnce(&mut Writer)) -> Result<(), Error> {
        self.0.request(action, &request(command, NLM_F_ACK, body), |_| {})
    }
}

fn request(command: u16, flags: u16, body: impl FnOnce(&mut Writer)) -> Writer {
    let mut request = Writer::default();
    request.message(command, flags, Family::Ipv4.number(), |w| {
        w.put(IPSET_ATTR_PROTOCOL, &[IPSET_PROTOCOL_MIN]);
        body(w);
    });
    request
}

fn put_port(writer: &mut Writer, kind: u16, port: u16) {
    writer.put(kind | NLA_F_NET_BYTEORDER, &port.to_be_bytes());
}

fn put_entry(writer: &mut Writer, name: &str, entry: &Entry) {
    writer.put_text(IPSET_ATTR_SETNAME, name);
    writer.nest(IPSET_ATTR_DATA, |w| {
        for (kind, address) in [(IPSET_ATTR_IP, entry.address), (IPSET_ATTR_IP2, entry.second_address)] {
            if let Some(address) = address {
                w.nest(kind, |w| w.put_address(Family::of(address).choose(1, 2) | NLA_F_NET_BYTEORDER, address));
            }
        }
        for (kind, byte) in [(IPSET_ATTR_PROTO, entry.protocol), (IPSET_ATTR_CIDR2, entry.prefix_len)] {
            if let Some(byte) = byte {
                w.put(kind, &[byte]);
            }
        }
        if let Some(port) = entry.port {
            put_port(w, IPSET_ATTR_PORT, port);
        }
    });
}

fn entries<'a>(message: &Message<'a>) -> impl Iterator<Item = Entry> + 'a {
    let members = message.attributes().nested(IPSET_ATTR_ADT).into_iter().flat_map(Attributes::iter);
    members.map(|(_, data)| {
        let data = Attributes(data);
        let address = |kind| address_from(data.nested(kind)?.iter().next()?.1);
        Entry {
            address: address(IPSET_ATTR_IP),
            protocol: data.u8(IPSET_ATTR_PROTO),
            port: data.u16(IPSET_ATTR_PORT),
            second_address: address(IPSET_ATTR_IP2),
            prefix_len: data.u8(IPSET_ATTR_CIDR2),
        }
    })
}

pub(crate) fn decode_everything(message: &Message<'_>) {
    entries(message).for_each(drop);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::wire::messages;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn an_entry_reads_back(addresses: [Option<IpAddr>; 2], bytes: [Option<u8>; 2], port: Option<u16>) {
            let ([address, second_address], [protocol, prefix_len]) = (addresses, bytes);
            let entry = Entry { address, protocol, port, second_address, prefix_len };
            let listing = request(IPSET_CMD_LIST, 0, |w| w.nest(IPSET_ATTR_ADT, |w| put_entry(w, "", &entry)));
            prop_assert_eq!(entries(&messages(listing.bytes()).next().unwrap()).last(), Some(entry));
        }
    }
}
