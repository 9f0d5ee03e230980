//! Typed netlink messages for nftables, conntrack and addresses.
