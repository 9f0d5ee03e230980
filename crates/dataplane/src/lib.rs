//! Puts the core's plans into the kernel.
