//! Values that are not allowed.

use fairlead_config::{Error, Invocation};

use crate::{HEADER, invoke, invoke_with, refusal};

#[track_caller]
fn refused(result: Result<Invocation, Error>) -> Vec<String> {
    let Err(Error::Invalid(problems)) = result else { panic!("expected invalid values, got {result:?}") };
    let mut settings: Vec<_> =
        problems.iter().map(|problem| format!("{}={}", problem.setting, problem.value)).collect();
    settings.sort();
    settings
}

#[test]
fn a_message_names_the_setting_the_value_and_what_is_allowed() {
    assert_eq!(
        refusal(invoke(&["--proxy-mode=nft", "--oom-score-adj=-2000"])),
        "invalid configuration:\n  \
         --proxy-mode: invalid value \"nft\": must be one of iptables, ipvs, nftables, userspace\n  \
         --oom-score-adj: invalid value \"-2000\": must be within the range [-1000, 1000]"
    );
    assert!(
        refusal(invoke(&["--proxy-mode=nftables", "--iptables-min-sync-period=1m"]))
            .ends_with("\"30s\": must be greater than or equal to --iptables-min-sync-period, which is 1m0s")
    );
}

#[test]
fn all_bad_flags_are_reported_at_once() {
    let flags = [
        "--bind-address=node-a",
        "--cluster-cidr=10.0.0.0/8,11.0.0.0/8",
        "--config-sync-period=0s",
        "--conntrack-max=-1",
        "--conntrack-min=2147483648",
        "--conntrack-udp-timeout=-1s",
        "--feature-gates=AllAlpha",
        "--healthz-bind-address=1.2.3.4:0",
        "--iptables-masquerade-bit=32",
        "--iptables-sync-period=30",
        "--kube-api-burst=-1",
        "--kube-api-qps=NaN",
        "--log-flush-frequency=0s",
        "--log-text-split-stream=true",
        "--logging-format=xml",
        "--metrics-bind-address=:10249",
        "--nodeport-addresses=10.0.0.1",
        "--profiling=yes",
        "--show-hidden-metrics-for-version=1.2",
        "--stderrthreshold=loud",
        "--vmodule=a",
    ];
    assert_eq!(refused(invoke(&flags)), flags);
}

#[test]
fn wrong_types_and_wrong_values_in_a_file_come_together() {
    let fields = "mode: ipvs\noomScoreAdj: '5'\nconfigSyncPeriod: 30\nhostnameOverride: 7\nconntrack: 1\n\
                  detectLocalMode: BridgeInterface\nlogging: {format: json, vmodule: [{filePattern: a, verbosity: 1}]}\n\
                  ipvs: {syncPeriod: null, tcpTimeout: -1s, excludeCIDRs: [x, '::/0', z]}";
    assert_eq!(
        refused(invoke_with(format!("{HEADER}{fields}"), &["-v=x"])),
        [
            "--v=x",
            "configSyncPeriod=30",
            "conntrack=1",
            "detectLocal.bridgeInterface=",
            "hostnameOverride=7",
            "ipvs.excludeCIDRs=x",
            "ipvs.excludeCIDRs=z",
            "ipvs.syncPeriod=null",
            "ipvs.tcpTimeout=-1s",
            "logging.vmodule=a=1",
            "oomScoreAdj=5",
        ]
    );
}

#[test]
fn settings_of_an_unused_mode_are_not_checked() {
    let flags = ["--detect-local-mode=NodeCIDR", "--cluster-cidr=x", "--ipvs-exclude-cidrs=x", "--ipvs-sync-period=0"];
    assert!(invoke(&flags).is_ok());
    assert_eq!(refused(invoke(&[&flags[..], &["--proxy-mode=ipvs"]].concat())).len(), 2);
}

#[test]
fn a_value_cannot_break_out_of_its_line() {
    let message = refusal(invoke(&["--proxy-mode", &format!("a\nb\x1b{}", "c".repeat(10_000))]));
    assert!(message.lines().count() == 2 && !message.contains('\x1b') && message.len() < 400, "{message}");
}
