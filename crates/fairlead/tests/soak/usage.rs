//! Memory and descriptors over time.

use std::fmt;
use std::time::Duration;

use fairlead_testbed::{Proxy, eventually};

/// What an allocator may keep or give back at its own pace, in KiB.
const MEMORY_SLACK: u64 = 2048;
const COLUMNS: usize = 9;

#[derive(Default)]
pub struct Usage(Vec<Sample>);

struct Sample {
    seconds: u64,
    memory: u64,
    descriptors: u64,
}

impl Usage {
    pub fn sample(&mut self, time: Duration, proxy: &Proxy) {
        let (memory, descriptors) = (proxy.anonymous_memory(), proxy.descriptors() as u64);
        self.0.push(Sample { seconds: time.as_secs(), memory, descriptors });
    }

    /// The first third is for warming up. The last must stay near its peak.
    pub fn assert_memory_is_flat(&self) {
        let third = self.0.len() / 3;
        let early = self.0[..third].iter().map(|sample| sample.memory).max().expect("too few samples");
        let late = self.0.iter().rev().take(third).map(|sample| sample.memory).sum::<u64>() / third as u64;
        assert!(late <= early + MEMORY_SLACK, "memory grew from a peak of {early} KiB to a mean of {late} KiB");
    }
}

/// The number follows that of health check ports, so the yardstick is a proxy that has just started on the same objects.
pub fn assert_no_more_descriptors(veteran: &Proxy, newcomer: &Proxy) {
    eventually(|| match (veteran.descriptors(), newcomer.descriptors()) {
        (held, needed) if held <= needed => Ok(()),
        (held, needed) => Err(format!("the proxy holds {held} descriptors, and a fresh one {needed}")),
    });
}

impl fmt::Display for Usage {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = || (0..COLUMNS).map(|column| &self.0[column * (self.0.len() - 1) / (COLUMNS - 1)]);
        let mut row = |title: &str, value: fn(&Sample) -> u64| {
            writeln!(out, "{title:16}{}", String::from_iter(shown().map(|sample| format!("{:7}", value(sample)))))
        };
        row("node-b at second", |sample| sample.seconds)?;
        row("  anonymous KiB", |sample| sample.memory)?;
        row("  descriptors", |sample| sample.descriptors)
    }
}
