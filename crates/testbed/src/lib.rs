//! Private networks, a real API server and backends, for tests and benchmarks.
