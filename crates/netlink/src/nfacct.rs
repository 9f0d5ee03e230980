//! The named packet counters of iptables' `nfacct` match.

use rustix::io::Errno;

use crate::Error;
use crate::socket::Socket;
use crate::wire::{NLM_F_ACK, NLM_F_CREATE, Writer};

const NFNL_SUBSYS_ACCT: u16 = 7;
const NFNL_MSG_ACCT_NEW: u16 = NFNL_SUBSYS_ACCT << 8;
const NFNL_MSG_ACCT_GET: u16 = NFNL_SUBSYS_ACCT << 8 | 1;
const NFACCT_NAME: u16 = 1;
const NFACCT_PKTS: u16 = 2;

/// One that exists keeps its count.
pub fn ensure(name: &str) -> Result<(), Error> {
    let request = request(NFNL_MSG_ACCT_NEW, NLM_F_CREATE, name);
    match Socket::open()?.request("create a packet counter", &request, |_| {}) {
        Err(error) if error.errno() == Some(Errno::BUSY) => Ok(()),
        created => created,
    }
}

pub fn packets(name: &str) -> Result<u64, Error> {
    let mut packets = None;
    Socket::open()?.request("read a packet counter", &request(NFNL_MSG_ACCT_GET, 0, name), |message| {
        packets = message.attributes().get(NFACCT_PKTS).and_then(|count| count.try_into().ok());
    })?;
    packets.map(u64::from_be_bytes).ok_or(Error::AnswerLost)
}

fn request(kind: u16, flags: u16, name: &str) -> Writer {
    let mut request = Writer::default();
    request.message(kind, flags | NLM_F_ACK, 0, |w| w.put_text(NFACCT_NAME, name));
    request
}
