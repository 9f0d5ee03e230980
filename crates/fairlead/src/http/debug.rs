//! What `--profiling` adds under `/debug/`.

use std::fmt::Write;
use std::{fs, io};

use http::{Method, StatusCode};
use tracing::info;

use super::{Request, Response, not_found, text};
use crate::logging;

const INDEX: &str = "\
/debug/pprof/cmdline   the command line, with a NUL after each argument
/debug/pprof/memory    resident memory by kind
/debug/pprof/threads   each thread's state and CPU time
/debug/flags/v         PUT a number to set the log's verbosity

There are no Go profiles here. For a CPU profile, run perf on the process.
";

pub fn answer(request: &Request) -> Response {
    let page = match request.uri().path().trim_end_matches('/') {
        "/debug/pprof" | "/debug/flags" => Ok(INDEX.into()),
        "/debug/pprof/cmdline" => fs::read("/proc/self/cmdline"),
        "/debug/pprof/memory" => fs::read("/proc/self/smaps_rollup"),
        "/debug/pprof/threads" => threads().map(String::into_bytes),
        "/debug/flags/v" => return set_verbosity(request),
        path if path.starts_with("/debug/pprof/") => {
            return text(StatusCode::NOT_FOUND, format!("Unknown profile\n\n{INDEX}"));
        }
        _ => return not_found(),
    };
    match page {
        Ok(page) => text(StatusCode::OK, page),
        Err(error) => text(StatusCode::INTERNAL_SERVER_ERROR, format!("cannot read /proc: {error}\n")),
    }
}

fn set_verbosity(request: &Request) -> Response {
    if request.method() != Method::PUT {
        return text(StatusCode::NOT_ACCEPTABLE, "unsupported http method\n");
    }
    let Ok(verbosity) = String::from_utf8_lossy(request.body()).trim().parse::<u32>() else {
        return text(StatusCode::BAD_REQUEST, "the body must be a verbosity, such as 4\n");
    };
    logging::set_verbosity(verbosity);
    info!(verbosity, "Changed the log's verbosity");
    text(StatusCode::OK, format!("successfully set klog.logging.verbosity to {verbosity}\n"))
}

fn threads() -> io::Result<String> {
    let mut table = format!("{:>8} {:<16} {:<5} {:>10} {:>10}\n", "id", "name", "state", "user_s", "system_s");
    for task in fs::read_dir("/proc/self/task")? {
        // A thread may end between the listing and the read.
        let Ok(stat) = fs::read_to_string(task?.path().join("stat")) else { continue };
        if let Some(row) = thread_row(&stat) {
            let _ = writeln!(table, "{row}");
        }
    }
    Ok(table)
}

/// See proc_pid_stat(5). The name is in parentheses and may hold anything.
fn thread_row(stat: &str) -> Option<String> {
    let (id, rest) = stat.split_once(" (")?;
    let (name, rest) = rest.rsplit_once(") ")?;
    let fields: Vec<_> = rest.split(' ').collect();
    let ticks_per_second = rustix::param::clock_ticks_per_second() as f64;
    let seconds = |index: usize| Some(fields.get(index)?.parse::<f64>().ok()? / ticks_per_second);
    Some(format!("{id:>8} {name:<16} {:<5} {:>10.2} {:>10.2}", fields.first()?, seconds(11)?, seconds(12)?))
}
