#![allow(dead_code, unused_imports)]

mod health;
mod health_ports;
mod metrics;

fn main() {}
