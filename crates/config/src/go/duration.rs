//! Go's durations, such as `1h30m0.5s`, in nanoseconds.

use super::{split_decimal, split_sign};

const MICROSECOND: u64 = 1_000;
const MILLISECOND: u64 = 1_000_000;
const SECOND: u64 = 1_000_000_000;
const MINUTE: u64 = 60 * SECOND;
const HOUR: u64 = 60 * MINUTE;

/// Reads a duration as Go does, into nanoseconds. Every number but a lone `0` needs a unit.
pub fn parse_duration(text: &str) -> Option<i64> {
    let (negative, mut rest) = split_sign(text);
    if rest == "0" {
        return Some(0);
    }
    let mut total: i128 = 0;
    loop {
        let (whole, fraction, after) = split_decimal(rest)?;
        let (unit, after) = after.split_at(after.find(|c: char| c == '.' || c.is_ascii_digit()).unwrap_or(after.len()));
        let unit = match unit {
            "ns" => 1,
            "us" | "\u{b5}s" | "\u{3bc}s" => MICROSECOND,
            "ms" => MILLISECOND,
            "s" => SECOND,
            "m" => MINUTE,
            "h" => HOUR,
            _ => return None,
        };
        let whole: u64 = if whole.is_empty() { 0 } else { whole.parse().ok()? };
        total += i128::from(whole.checked_mul(unit)?) + i128::from(fraction_of(unit, fraction));
        rest = after;
        if rest.is_empty() {
            return (if negative { -total } else { total }).try_into().ok();
        }
    }
}

/// Go scales the fraction in floating point, so the same rounding needs the same arithmetic.
fn fraction_of(unit: u64, digits: &str) -> u64 {
    let (mut numerator, mut scale) = (0i64, 1f64);
    for digit in digits.bytes() {
        let Some(next) = numerator.checked_mul(10).and_then(|n| n.checked_add(i64::from(digit - b'0'))) else { break };
        (numerator, scale) = (next, scale * 10.0);
    }
    (numerator as f64 * (unit as f64 / scale)) as u64
}

/// Prints nanoseconds as Go does: `0s`, `250ms`, `1m0s`.
pub fn format_duration(nanoseconds: i64) -> String {
    let sign = if nanoseconds < 0 { "-" } else { "" };
    let size = nanoseconds.unsigned_abs();
    let seconds = decimal(size % MINUTE, SECOND);
    match size {
        0 => "0s".to_owned(),
        1..MICROSECOND => format!("{sign}{size}ns"),
        MICROSECOND..MILLISECOND => format!("{sign}{}\u{b5}s", decimal(size, MICROSECOND)),
        MILLISECOND..SECOND => format!("{sign}{}ms", decimal(size, MILLISECOND)),
        SECOND..MINUTE => format!("{sign}{seconds}s"),
        MINUTE..HOUR => format!("{sign}{}m{seconds}s", size / MINUTE),
        HOUR.. => format!("{sign}{}h{}m{seconds}s", size / HOUR, size % HOUR / MINUTE),
    }
}

fn decimal(size: u64, unit: u64) -> String {
    let padded = format!("{}.{:02$}", size / unit, size % unit, unit.ilog10() as usize);
    padded.trim_end_matches('0').trim_end_matches('.').to_owned()
}
