//! Random command lines and files, mostly valid, on which fairlead and kube-proxy must agree.

use std::collections::BTreeMap;

use fastrand::Rng;

#[derive(Clone, Copy)]
enum Pool {
    Switch,
    Count,
    Period,
    ShortPeriod,
    Text,
    Cidrs,
    Gates,
    OneOf(&'static [&'static str]),
}

use Pool::*;

const SERVERS: Pool = OneOf(&["", "0.0.0.0:80", "[fd00::01]:8080", "010.0.0.1:1"]);

/// Flag, field and values.
const SETTINGS: &[(&str, &str, Pool)] = &[
    ("proxy-mode", "mode", OneOf(&["", "iptables", "ipvs", "nftables"])),
    ("bind-address", "bindAddress", OneOf(&["", "::", "192.0.2.1", "FD00::1", "::ffff:192.0.2.1"])),
    ("healthz-bind-address", "healthzBindAddress", SERVERS),
    ("metrics-bind-address", "metricsBindAddress", SERVERS),
    ("healthz-port", "", Count),
    ("bind-address-hard-fail", "bindAddressHardFail", Switch),
    ("profiling", "enableProfiling", Switch),
    ("hostname-override", "hostnameOverride", OneOf(&["", " Node-A ", "$(NODE_NAME)", "10.0.0.1", "1e3"])),
    ("kubeconfig", "clientConnection.kubeconfig", Text),
    ("kube-api-content-type", "clientConnection.contentType", Text),
    ("", "clientConnection.acceptContentTypes", Text),
    (
        "kube-api-qps",
        "clientConnection.qps",
        OneOf(&["0", "-1", "0.1", "50", "1e7", "1e19", "1e21", "1234567.5", "0.00001"]),
    ),
    ("kube-api-burst", "clientConnection.burst", Count),
    ("config-sync-period", "configSyncPeriod", Period),
    ("cluster-cidr", "clusterCIDR", OneOf(&["10.1.2.3/8", "fd00::/48,10.0.0.0/16"])),
    ("detect-local-mode", "detectLocalMode", OneOf(&["", "ClusterCIDR", "NodeCIDR", "BridgeInterface"])),
    ("pod-bridge-interface", "detectLocal.bridgeInterface", Text),
    ("pod-interface-name-prefix", "detectLocal.interfaceNamePrefix", Text),
    ("nodeport-addresses", "nodePortAddresses", Cidrs),
    ("oom-score-adj", "oomScoreAdj", OneOf(&["0", "-998", "+1000", "-0x10"])),
    ("feature-gates", "featureGates", Gates),
    ("masquerade-all", "iptables.masqueradeAll", Switch),
    ("iptables-masquerade-bit", "iptables.masqueradeBit", Count),
    ("iptables-localhost-nodeports", "iptables.localhostNodePorts", Switch),
    ("iptables-sync-period", "iptables.syncPeriod", Period),
    ("iptables-min-sync-period", "iptables.minSyncPeriod", ShortPeriod),
    ("", "nftables.masqueradeAll", Switch),
    ("", "nftables.masqueradeBit", Count),
    ("", "nftables.syncPeriod", Period),
    ("", "nftables.minSyncPeriod", ShortPeriod),
    ("ipvs-sync-period", "ipvs.syncPeriod", Period),
    ("ipvs-min-sync-period", "ipvs.minSyncPeriod", ShortPeriod),
    ("ipvs-scheduler", "ipvs.scheduler", Text),
    ("ipvs-exclude-cidrs", "ipvs.excludeCIDRs", Cidrs),
    ("ipvs-strict-arp", "ipvs.strictARP", Switch),
    ("ipvs-tcp-timeout", "ipvs.tcpTimeout", Period),
    ("ipvs-tcpfin-timeout", "ipvs.tcpFinTimeout", Period),
    ("ipvs-udp-timeout", "ipvs.udpTimeout", ShortPeriod),
    ("conntrack-max-per-core", "conntrack.maxPerCore", Count),
    ("conntrack-min", "conntrack.min", Count),
    ("conntrack-tcp-be-liberal", "conntrack.tcpBeLiberal", Switch),
    ("conntrack-tcp-timeout-established", "conntrack.tcpEstablishedTimeout", ShortPeriod),
    ("conntrack-tcp-timeout-close-wait", "conntrack.tcpCloseWaitTimeout", ShortPeriod),
    ("conntrack-udp-timeout", "conntrack.udpTimeout", Period),
    ("conntrack-udp-timeout-stream", "conntrack.udpStreamTimeout", ShortPeriod),
    ("v", "logging.verbosity", OneOf(&["0", "2", "010"])),
    ("vmodule", "", OneOf(&["", "a=1,b*=2"])),
    ("log-flush-frequency", "logging.flushFrequency", Period),
    ("log-text-info-buffer-size", "logging.options.text.infoBufferSize", OneOf(&["0", "0Ki", "1.5Gi", "2000"])),
    ("", "windowsRunAsService", Switch),
    ("", "winkernel.networkName", Text),
    ("", "winkernel.enableDSR", Switch),
    ("", "notAField", Text),
];

fn pick(random: &mut Rng, choices: &[&'static str]) -> &'static str {
    choices[random.usize(..choices.len())]
}

fn text(random: &mut Rng) -> String {
    let pieces = [
        "a",
        "/etc/kubernetes/proxy.conf",
        " ",
        " ",
        "  ",
        ":",
        "#",
        "-",
        "'",
        "\"",
        "\\",
        "\n",
        "\t",
        "é",
        "😀",
        "1",
        "0x",
        ".",
        "_",
        "e",
        "no",
        "~",
        "1:30",
        "2024-02-03",
        "*",
        "[",
        ",",
        "?",
        "some words that make a line long",
    ];
    let most = if random.bool() { 3 } else { 24 };
    (0..random.usize(..=most)).map(|_| pick(random, &pieces)).collect()
}

fn items(random: &mut Rng, choices: &[&'static str]) -> Vec<&'static str> {
    choices.iter().copied().filter(|_| random.bool()).collect()
}

fn flag_value(random: &mut Rng, pool: Pool) -> String {
    match pool {
        Switch => pick(random, &["true", "false", "1", "F", "True"]).to_owned(),
        Count => pick(random, &["0", "1", "31", "0x10", "010", "1_2", "+7"]).to_owned(),
        Period => format!("{}.{}{}", random.u32(1..5000), random.u64(..), pick(random, &["s", "m", "h", "m3ms"])),
        ShortPeriod if random.bool() => "0s".to_owned(),
        ShortPeriod => format!("{}.{}{}", random.u32(..1000), random.u16(..), pick(random, &["ns", "us", "ms"])),
        Text => text(random),
        Cidrs => items(random, &["10.0.0.0/8", "::/0", "192.168.01.1/32"]).join(","),
        Gates => items(random, &["AllAlpha=true", "WatchListClient=false", "PodDeletionCost=true"]).join(","),
        OneOf(choices) => pick(random, choices).to_owned(),
    }
}

fn field_value(random: &mut Rng, pool: Pool, field: &str) -> String {
    let value = flag_value(random, pool);
    let is_number = matches!(pool, Count) || ["qps", "Adj", "verbosity"].iter().any(|end| field.ends_with(end));
    match pool {
        _ if random.usize(..30) == 0 => pick(random, &["null", "~", ""]).to_owned(),
        Switch => pick(random, &["true", "false", "yes", "No", "ON", "n"]).to_owned(),
        Period if random.usize(..4) == 0 => "0s".to_owned(),
        Cidrs => format!("{:?}", value.split_terminator(',').collect::<Vec<_>>()),
        Gates => format!("{{{}}}", value.replace('=', ": ")),
        _ if is_number => value,
        _ => format!("{value:?}"),
    }
}

pub fn flags(random: &mut Rng) -> Vec<String> {
    let mut arguments = Vec::new();
    for _ in 0..random.usize(..40) {
        let (flag, _, pool) = SETTINGS[random.usize(..SETTINGS.len())];
        let value = flag_value(random, pool);
        // kube-proxy panics if an address flag is repeated after an empty value.
        if flag.is_empty() || flag.ends_with("bind-address") && value.is_empty() {
            continue;
        }
        let flag = if random.bool() { flag.replace('-', "_") } else { flag.to_owned() };
        match pool {
            Switch if random.bool() => arguments.push(format!("--{flag}")),
            _ if matches!(pool, Switch) || random.bool() => arguments.push(format!("--{flag}={value}")),
            _ => arguments.extend([format!("--{flag}"), value]),
        }
    }
    arguments
}

pub fn file(random: &mut Rng) -> String {
    let mut sections: BTreeMap<&str, String> = BTreeMap::new();
    for _ in 0..random.usize(..40) {
        let (_, field, pool) = SETTINGS[random.usize(..SETTINGS.len())];
        if field.is_empty() {
            continue;
        }
        let lines = field.split('.').enumerate().map(|(depth, key)| format!("\n{}{key}:", "  ".repeat(depth)));
        let section = sections.entry(field.split('.').next().unwrap()).or_default();
        let is_open = field.contains('.') && !section.is_empty();
        section.extend(lines.skip(usize::from(is_open)));
        section.push_str(&format!(" {}", field_value(random, pool, field)));
    }
    format!("{}{}\n", crate::HEADER, sections.into_values().collect::<String>())
}
