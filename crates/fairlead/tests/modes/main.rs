//! The proxy modes, and moves between them.

#![cfg(target_os = "linux")]

mod userspace;
