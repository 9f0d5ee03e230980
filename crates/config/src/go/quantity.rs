//! Kubernetes quantities, such as `64Ki`.

use super::{split_decimal, split_sign};

const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const BINARY: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const NANO: u128 = 1_000_000_000;

/// The form in which Kubernetes prints the quantity: a whole number and the largest suffix of the same family.
pub fn canonical(text: &str) -> Option<String> {
    let (negative, number) = split_sign(text);
    let (whole, fraction, suffix) = split_decimal(number)?;
    let position = |suffixes: &[&str]| suffixes.iter().position(|known| *known == suffix);
    let (decimal, binary) = (position(&DECIMAL), position(&BINARY).filter(|&power| power > 0));
    let exponent: i64 = match (decimal, binary) {
        (Some(step), _) => step as i64 * 3 - 9,
        (_, Some(_)) => 0,
        _ => suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?.into(),
    };

    let digits = format!("{whole}{fraction}").parse::<u128>().ok()?.checked_mul(1 << (10 * binary.unwrap_or(0)))?;
    let shift = exponent + 9 - fraction.len() as i64;
    let scale = 10u128.checked_pow(shift.unsigned_abs().try_into().ok()?)?;
    let nanos = if shift < 0 { digits.div_ceil(scale) } else { digits.checked_mul(scale)? };
    if nanos == 0 {
        return Some("0".to_owned());
    }

    let sign = if negative { "-" } else { "" };
    if binary.is_some() && nanos >= 1024 * NANO && nanos.is_multiple_of(NANO) {
        let (count, step) = reduced(nanos / NANO, 1024, BINARY.len());
        return Some(format!("{sign}{count}{}", BINARY[step]));
    }
    let (count, step) = reduced(nanos, 1000, DECIMAL.len());
    Some(match step as i64 * 3 - 9 {
        exponent if exponent != 0 && decimal.or(binary).is_none() => format!("{sign}{count}e{exponent}"),
        _ => format!("{sign}{count}{}", DECIMAL[step]),
    })
}

fn reduced(mut count: u128, base: u128, suffixes: usize) -> (u128, usize) {
    let mut step = 0;
    while count.is_multiple_of(base) && step + 1 < suffixes {
        (count, step) = (count / base, step + 1);
    }
    (count, step)
}
