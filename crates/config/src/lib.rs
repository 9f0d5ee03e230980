//! Flags and KubeProxyConfiguration, as one validated value.
