//! The settings of the userspace mode.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::Checker;
use crate::settings::Values;
use crate::settings::table::*;
use crate::{Mode, Userspace};

impl Checker<'_> {
    pub(super) fn userspace(&mut self, mode: Mode) -> Userspace {
        let is_a_fallback = self.values.list(&FALLBACK_MODES).iter().any(|name| name == Mode::Userspace.name());
        if mode != Mode::Userspace && !is_a_fallback {
            return Userspace::default();
        }
        let default_timeout = || Duration::from_nanos(Values::default().number(&UDP_TIMEOUT).unsigned_abs());
        Userspace {
            steering: Mode::from_name(&self.choice(&STEERING)),
            ports: self.relay_ports(),
            udp_timeout: self.timeout(&UDP_TIMEOUT).unwrap_or_else(default_timeout),
        }
    }

    fn relay_ports(&mut self) -> Option<RangeInclusive<u16>> {
        let text = self.values.text(&PORT_RANGE);
        // Old files say "any" with zeros.
        if ["", "0", "0-0"].contains(&text.trim()) {
            return None;
        }
        let ports = parse_range(text.trim()).filter(|ports| *ports.start() > 0 && ports.len() >= 2);
        if ports.is_none() {
            self.refuse(&PORT_RANGE, "must be two or more ports from 1 to 65535, such as 40000-40099 or 40000+99");
        }
        ports
    }
}

fn parse_range(text: &str) -> Option<RangeInclusive<u16>> {
    let (first, second) = text.split_once(['-', '+'])?;
    let (first, second): (u16, u16) = (first.parse().ok()?, second.parse().ok()?);
    Some(first..=if text.contains('-') { second } else { first.checked_add(second)? })
}
