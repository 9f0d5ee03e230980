//! A datagram from the kernel.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| fairlead_netlink::decode_everything(input));
