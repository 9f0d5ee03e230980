//! The Go client's `rest_client_*` series, which dashboards expect of kube-proxy.

use std::time::Duration;

use http::Method;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

const SECONDS: [f64; 12] = [0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 15.0, 30.0, 60.0];
const BYTES: [f64; 11] =
    [64.0, 256.0, 512.0, 1024.0, 4096.0, 16384.0, 65536.0, 262144.0, 1048576.0, 4194304.0, 16777216.0];

type Labels<const N: usize> = [(&'static str, String); N];
type Histograms = Family<Labels<2>, Histogram>;

pub struct RestMetrics {
    host: String,
    requests: Family<Labels<3>, Counter>,
    durations: Histograms,
    limiter_waits: Histograms,
    request_sizes: Histograms,
    response_sizes: Histograms,
    plugin_calls: Family<Labels<2>, Counter>,
}

impl RestMetrics {
    pub fn new(host: String) -> Self {
        let seconds = || Histograms::new_with_constructor(|| Histogram::new(SECONDS));
        let bytes = || Histograms::new_with_constructor(|| Histogram::new(BYTES));
        Self {
            host,
            requests: Family::default(),
            durations: seconds(),
            limiter_waits: seconds(),
            request_sizes: bytes(),
            response_sizes: bytes(),
            plugin_calls: Family::default(),
        }
    }

    pub fn register(&self, registry: &mut Registry) {
        let registry = registry.sub_registry_with_prefix("rest_client");
        registry.register("requests", "[ALPHA] Requests to the API server", self.requests.clone());
        registry.register("exec_plugin_call", "[ALPHA] Runs of the credential plug-in", self.plugin_calls.clone());
        for (name, help, histograms) in [
            ("request_duration_seconds", "[ALPHA] Time taken by requests other than watches", &self.durations),
            ("rate_limiter_duration_seconds", "[ALPHA] Time that requests waited in the client", &self.limiter_waits),
            ("request_size_bytes", "[ALPHA] Size of request bodies", &self.request_sizes),
            ("response_size_bytes", "[ALPHA] Size of response bodies", &self.response_sizes),
        ] {
            registry.register(name, help, histograms.clone());
        }
    }

    /// `code` is `None` when no answer came.
    pub fn answered(&self, method: &Method, code: Option<u16>) {
        let code = code.map_or("<error>".into(), |code| code.to_string());
        self.requests
            .get_or_create(&[("code", code), ("host", self.host.clone()), ("method", method.to_string())])
            .inc();
    }

    pub fn completed(&self, method: &Method, took: Duration, sent: usize, received: usize) {
        let labels = [("host", self.host.clone()), ("verb", method.to_string())];
        self.durations.get_or_create(&labels).observe(took.as_secs_f64());
        // No request waits for a rate limiter.
        self.limiter_waits.get_or_create(&labels).observe(0.0);
        self.request_sizes.get_or_create(&labels).observe(sent as f64);
        self.response_sizes.get_or_create(&labels).observe(received as f64);
    }

    pub fn plugin_called(&self, code: i32, status: &str) {
        self.plugin_calls.get_or_create(&[("call_status", status.into()), ("code", code.to_string())]).inc();
    }
}
