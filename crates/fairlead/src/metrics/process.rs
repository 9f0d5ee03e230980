//! The `process_*` series that Prometheus clients share.

use std::sync::LazyLock;
use std::time::SystemTime;
use std::{fmt, fs};

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use rustix::process::{Resource, getrlimit};
use rustix::time::{ClockId, clock_gettime};

/// `main` reads this first of all.
pub static STARTED: LazyLock<SystemTime> = LazyLock::new(SystemTime::now);

pub fn unix_seconds(time: SystemTime) -> f64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}

#[derive(Debug)]
pub struct Process;

impl Collector for Process {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let cpu = clock_gettime(ClockId::ProcessCPUTime);
        let netstat = fs::read_to_string("/proc/self/net/netstat").unwrap_or_default();
        let counters = [
            ("cpu_seconds", "User and system CPU time.", Some(cpu.tv_sec as f64 + cpu.tv_nsec as f64 / 1e9)),
            ("network_receive_bytes", "Bytes received in the network namespace.", ip_counter(&netstat, "InOctets")),
            ("network_transmit_bytes", "Bytes sent in the network namespace.", ip_counter(&netstat, "OutOctets")),
        ];
        for (name, help, value) in counters {
            encode(&mut encoder, name, help, value.map(ConstCounter::new))?;
        }

        let statm = fs::read_to_string("/proc/self/statm").unwrap_or_default();
        let memory =
            |column| Some(statm.split(' ').nth(column)?.parse::<f64>().ok()? * rustix::param::page_size() as f64);
        let limit = |resource| Some(getrlimit(resource).current.unwrap_or(u64::MAX) as f64);
        let open = fs::read_dir("/proc/self/fd").ok().map(|entries| entries.count() as f64);
        let gauges = [
            ("max_fds", "The limit on open file descriptors.", limit(Resource::Nofile)),
            ("open_fds", "Open file descriptors.", open),
            ("resident_memory_bytes", "Resident memory.", memory(1)),
            ("start_time_seconds", "When the process started, in Unix time.", Some(unix_seconds(*STARTED))),
            ("virtual_memory_bytes", "Virtual memory.", memory(0)),
            ("virtual_memory_max_bytes", "The limit on virtual memory.", limit(Resource::As)),
        ];
        gauges
            .into_iter()
            .try_for_each(|(name, help, value)| encode(&mut encoder, name, help, value.map(ConstGauge::new)))
    }
}

/// Leaves out a series that this machine does not let us read.
fn encode(encoder: &mut DescriptorEncoder, name: &str, help: &str, metric: Option<impl EncodeMetric>) -> fmt::Result {
    let Some(metric) = metric else { return Ok(()) };
    metric.encode(encoder.encode_descriptor(&format!("process_{name}"), help, None, metric.metric_type())?)
}

/// The file has a line of names and then a line of values for each protocol.
fn ip_counter(netstat: &str, name: &str) -> Option<f64> {
    let mut lines = netstat.lines().filter(|line| line.starts_with("IpExt:")).map(str::split_whitespace);
    let (_, value) = lines.next()?.zip(lines.next()?).find(|(column, _)| *column == name)?;
    value.parse().ok()
}
