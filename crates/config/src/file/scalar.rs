//! What an unquoted scalar means to Go's YAML library, which follows YAML 1.1.

use serde_json::Value;

use crate::go::{parse_int, split_decimal, split_sign};

pub fn resolve(text: &str) -> Value {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => true.into(),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => false.into(),
        _ => numeric(text).unwrap_or_else(|| text.into()),
    }
}

fn numeric(text: &str) -> Option<Value> {
    if text.starts_with('_') {
        return None;
    }
    let text = text.replace('_', "");
    parse_int(&text).map(Value::from).or_else(|| {
        split_decimal(split_sign(&text).1)?;
        text.parse::<f64>().ok().filter(|number| number.is_finite()).map(number)
    })
}

/// kube-proxy passes every number through JSON, where a whole one cannot be told from an integer.
pub fn number(number: f64) -> Value {
    let digits = number.to_string();
    digits.parse::<i64>().map(Value::from).or_else(|_| digits.parse::<u64>().map(Value::from)).unwrap_or(number.into())
}

/// Whether some YAML reader would take this text, unquoted, for something other than a string.
pub fn needs_quotes(text: &str) -> bool {
    let is_infinite =
        matches!(split_sign(text).1, ".inf" | ".Inf" | ".INF") || matches!(text, ".nan" | ".NaN" | ".NAN");
    !resolve(text).is_string() || is_infinite || is_base_60(text) || is_timestamp(text)
}

fn is_digits(text: &str, lengths: std::ops::RangeInclusive<usize>) -> bool {
    lengths.contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// `1:30` or `1:30:00.5`
fn is_base_60(text: &str) -> bool {
    let number = split_sign(text).1;
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let Some((first, rest)) = whole.split_once(':') else { return false };
    first.starts_with(|c: char| c.is_ascii_digit())
        && first.chars().chain(fraction.chars()).all(|c| c.is_ascii_digit() || c == '_')
        && rest.split(':').all(|part| is_digits(part, 1..=2) && (part.len() == 1 || part < "60"))
}

/// `2024-02-03`, alone or with a time of day.
fn is_timestamp(text: &str) -> bool {
    let (date, time) = text.split_once(['T', 't', ' ']).unwrap_or((text, "0:0:0"));
    let clock = time.trim_start_matches(' ').split(['.', 'Z', '+', '-']).next().unwrap_or_default();
    let is_triple = |text: &str, separator, first| {
        let parts: Vec<_> = text.split(separator).collect();
        parts.len() == 3 && is_digits(parts[0], first) && parts[1..].iter().all(|part| is_digits(part, 1..=2))
    };
    is_triple(date, '-', 4..=4) && is_triple(clock, ':', 1..=2)
}
