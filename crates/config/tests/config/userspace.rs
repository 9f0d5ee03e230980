//! The settings of the userspace mode.

use std::time::Duration;

use fairlead_config::{Mode, Userspace};

use crate::{HEADER, config, document, fixture, invoke, invoke_with, refusal};

const MODE: &str = "--proxy-mode=userspace";

#[test]
fn port_ranges_read_in_each_old_form() {
    let ports = |text| config(invoke(&[MODE, "--proxy-port-range", text])).userspace.ports;
    assert_eq!(["", "0-0"].map(ports), [None, None]);
    assert_eq!(["7-9", " 7+2 "].map(ports), [Some(7..=9), Some(7..=9)]);
    for bad in ["7", "7-7", "9-7", "0-9", "7-65536", "65535+1", "7-", "-7", "1-2-3", "a-b"] {
        assert!(refusal(invoke(&[MODE, "--proxy-port-range", bad])).contains("two or more ports"), "{bad}");
        assert!(invoke(&["--proxy-port-range", bad]).is_ok(), "another mode minds {bad}");
        assert!(invoke(&["--fallback-modes=userspace", "--proxy-port-range", bad]).is_err(), "{bad}");
    }
}

#[test]
fn every_range_reads_back() {
    let mut random = fastrand::Rng::with_seed(6);
    for _ in 0..100 {
        let first = random.u16(1..u16::MAX);
        let last = random.u16(first + 1..);
        for text in [format!("{first}-{last}"), format!("{first}+{}", last - first)] {
            assert_eq!(config(invoke(&[MODE, "--proxy-port-range", &text])).userspace.ports, Some(first..=last));
        }
    }
}

#[test]
fn the_old_fields_count_and_are_written_back() {
    let expected = Userspace { steering: None, ports: Some(40000..=40100), udp_timeout: Duration::from_millis(500) };
    let file = fixture("removed-fields.yaml");
    assert_eq!(config(invoke_with(file, &["--fallback-modes=userspace"])).userspace, expected);
    let flags = [MODE, "--udp-timeout=500ms", "--proxy-port-range=40000-40100", "--write-config-to=unused"];
    assert_eq!(config(invoke_with(document(invoke(&flags)), &[])).userspace, expected);
    let zero = format!("{HEADER}mode: userspace\nudpIdleTimeout: 0s");
    assert_eq!(config(invoke_with(zero, &[])).userspace.udp_timeout, Duration::from_millis(250));
}

#[test]
fn the_legacy_switch_yields_to_a_mode() {
    let legacy = "--legacy-userspace-proxy";
    assert_eq!(config(invoke(&[legacy])).mode, Mode::Userspace);
    assert_eq!(config(invoke(&[legacy, "--proxy-mode="])).mode, Mode::Userspace);
    assert_eq!(config(invoke_with(HEADER, &[legacy])).mode, Mode::Userspace);
    assert_eq!(config(invoke(&[legacy, "--proxy-mode=iptables"])).mode, Mode::Iptables);
    assert_eq!(config(invoke_with(format!("{HEADER}mode: ipvs"), &[legacy])).mode, Mode::Ipvs);
    assert_eq!(config(invoke(&["--legacy-userspace-proxy=false"])).mode, Mode::Iptables);
}
