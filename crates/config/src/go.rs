//! Values as Go and Kubernetes read and print them.

pub mod duration;
pub mod quantity;

use std::net::{IpAddr, SocketAddr};

use fairlead_core::parse_ip;

/// `strconv.ParseBool`
pub fn parse_bool(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Some(true),
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Some(false),
        _ => None,
    }
}

/// Whether a leading sign is a minus, and the text after it.
pub fn split_sign(text: &str) -> (bool, &str) {
    (text.starts_with('-'), text.strip_prefix(['-', '+']).unwrap_or(text))
}

/// The leading decimal digits, and the text after them.
pub fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()))
}

/// The digits before and after the point of a leading number such as `1`, `1.` or `.5`, and the text after it.
pub fn split_decimal(text: &str) -> Option<(&str, &str, &str)> {
    let (whole, rest) = split_digits(text);
    let (fraction, rest) = rest.strip_prefix('.').map_or(("", rest), split_digits);
    (!whole.is_empty() || !fraction.is_empty()).then_some((whole, fraction, rest))
}

/// `strconv.ParseInt` in base 0: with `0x`, `0o`, `0b` or a bare `0` for octal, and `_` between digits.
pub fn parse_int(text: &str) -> Option<i64> {
    let (negative, number) = split_sign(text);
    let (radix, digits) = match number.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &number[2..]),
        [b'0', b'o' | b'O', ..] => (8, &number[2..]),
        [b'0', b'b' | b'B', ..] => (2, &number[2..]),
        [b'0', ..] => (8, number),
        _ => (10, number),
    };
    if number.split('_').any(str::is_empty) || digits.contains('+') {
        return None;
    }
    let magnitude = i128::from(u64::from_str_radix(&digits.replace('_', ""), radix).ok()?);
    (if negative { -magnitude } else { magnitude }).try_into().ok()
}

/// `strconv.FormatFloat` in format `g`, with the fewest digits that read back the same.
pub fn format_float(number: f64) -> String {
    let scientific = format!("{number:e}");
    match scientific.split_once('e').map(|(digits, exponent)| (digits, exponent.parse::<i32>())) {
        Some((digits, Ok(exponent))) if !(-4..6).contains(&exponent) => format!("{digits}e{exponent:+03}"),
        _ => number.to_string(),
    }
}

/// `IP:port` or `[IP]:port`.
pub fn parse_ip_port(text: &str) -> Option<SocketAddr> {
    let (host, port) = text.rsplit_once(':')?;
    let ip: IpAddr = match host.strip_prefix('[') {
        Some(bracketed) => parse_ip(bracketed.strip_suffix(']')?)?,
        None if host.contains(':') => return None,
        None => parse_ip(host)?,
    };
    Some(SocketAddr::new(ip, port.parse().ok()?))
}

/// Adds `port` to a bare IP address, and leaves any other text as it is.
pub fn with_port(address: &str, port: i64) -> String {
    match parse_ip(address) {
        Some(_) if address.contains(':') => format!("[{address}]:{port}"),
        Some(_) => format!("{address}:{port}"),
        None => address.to_owned(),
    }
}

/// One line of comma-separated values, as pflag reads a list.
pub fn parse_list(text: &str) -> Option<Vec<String>> {
    let line = text.lines().next().unwrap_or_default();
    if line.is_empty() {
        return Some(Vec::new());
    }
    let mut quoted = false;
    let items = line.split(|c| {
        quoted ^= c == '"';
        c == ',' && !quoted
    });
    items
        .map(|item| match item.strip_prefix('"') {
            Some(rest) => {
                let inner = rest.strip_suffix('"')?;
                (!inner.replace("\"\"", "").contains('"')).then(|| inner.replace("\"\"", "\""))
            }
            None => (!item.contains('"')).then(|| item.to_owned()),
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_take_go_s_prefixes() {
        for (text, number) in [("0", 0), ("-0x10", -16), ("+010", 8), ("0o17", 15), ("0b11", 3), ("1_000", 1000)] {
            assert_eq!(parse_int(text), Some(number), "{text}");
        }
        for text in ["", "-", "08", "0x", "_1", "1_", "1__0", "--1", "0x+1", "1.0", " 1", "9223372036854775808"] {
            assert_eq!(parse_int(text), None, "{text}");
        }
    }

    #[test]
    fn floats_switch_to_an_exponent_where_go_does() {
        let printed = [0.0, 2.5, 0.0001, 0.00001, 999999.5, 1234567.5].map(format_float);
        assert_eq!(printed, ["0", "2.5", "0.0001", "1e-05", "999999.5", "1.2345675e+06"]);
    }

    #[test]
    fn lists_keep_spaces_and_honour_quotes() {
        assert_eq!(parse_list(r#"a, b,"c,""d""",,"#).unwrap(), ["a", " b", "c,\"d\"", "", ""]);
        for text in ["a\"b", "\"a", "\"a\"b", "\"a\"b\"c\""] {
            assert_eq!(parse_list(text), None, "{text}");
        }
    }
}
