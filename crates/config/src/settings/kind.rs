//! The types of settings: how each is read from a flag or a field, and printed.

use fairlead_core::parse_ip;
use serde_json::{Value, json};

use crate::go::{self, quantity};
use crate::{KUBERNETES_VERSION, format_duration, parse_duration};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Bool,
    Int,
    /// A log level.
    Level,
    Float,
    Duration,
    /// A duration that the file may also give as a number of nanoseconds.
    DurationOrNanoseconds,
    Quantity,
    /// Any text, with the word that stands for it in the help.
    Text(&'static str),
    /// Text that is checked against these words only where it is used.
    Choice(&'static [&'static str]),
    File,
    Folder,
    Ip,
    /// An IP address with an optional port.
    IpPort,
    /// A list, with the word that stands for it in the help.
    List(&'static str),
    Gates,
    VModule,
    Version,
}

impl Kind {
    /// A flag of this kind may stand alone, and takes a value only after `=`.
    pub fn is_switch(self) -> bool {
        matches!(self, Kind::Bool | Kind::Version)
    }

    pub fn placeholder(self) -> &'static str {
        match self {
            Kind::Bool | Kind::Version => "",
            Kind::Int | Kind::Level | Kind::Float => "N",
            Kind::Duration | Kind::DurationOrNanoseconds => "DURATION",
            Kind::Quantity => "SIZE",
            Kind::Text(word) | Kind::List(word) => word,
            Kind::Choice(_) => "NAME",
            Kind::File => "FILE",
            Kind::Folder => "DIR",
            Kind::Ip => "IP",
            Kind::IpPort => "IP[:PORT]",
            Kind::Gates => "GATE=BOOL,...",
            Kind::VModule => "PATTERN=N,...",
        }
    }

    pub fn zero(self) -> Value {
        match self {
            Kind::Bool => false.into(),
            Kind::Version => "false".into(),
            Kind::Int | Kind::Level => 0.into(),
            Kind::Float => 0.0.into(),
            Kind::Duration | Kind::DurationOrNanoseconds => "0s".into(),
            Kind::Quantity => "0".into(),
            Kind::Text(_) | Kind::Choice(_) | Kind::File | Kind::Folder | Kind::Ip | Kind::IpPort => "".into(),
            Kind::List(_) => Value::Null,
            Kind::Gates => json!({}),
            Kind::VModule => json!([]),
        }
    }

    /// Reads a flag's text. Lists and maps add to the `previous` value.
    pub fn parse(self, text: &str, previous: &Value) -> Option<Value> {
        let earlier = || previous.as_array().into_iter().flatten().cloned();
        let pairs = || text.split(',').filter(|pair| !pair.is_empty()).map(|pair| pair.split_once('='));
        Some(match self {
            Kind::Bool => go::parse_bool(text)?.into(),
            Kind::Int => i32::try_from(go::parse_int(text)?).ok()?.into(),
            Kind::Level => parse_level(text)?.into(),
            Kind::Float => single_precision(text)?,
            Kind::Duration | Kind::DurationOrNanoseconds => format_duration(parse_duration(text)?).into(),
            Kind::Quantity => quantity::canonical(text)?.into(),
            Kind::Text(_) | Kind::Choice(_) | Kind::File | Kind::Folder => text.into(),
            Kind::Ip | Kind::IpPort if text.is_empty() => previous.clone(),
            Kind::Ip => parse_ip(text).map(|_| text)?.into(),
            Kind::IpPort => go::parse_ip_port(&go::with_port(text, 1)).map(|_| text)?.into(),
            Kind::List(_) => earlier().chain(go::parse_list(text)?.into_iter().map(Value::from)).collect(),
            Kind::Gates => {
                let mut gates = previous.as_object()?.clone();
                for pair in pairs() {
                    let (name, state) = pair?;
                    gates.insert(name.trim().to_owned(), go::parse_bool(state.trim())?.into());
                }
                gates.into()
            }
            Kind::VModule => {
                let added = pairs().map(|pair| {
                    let (pattern, level) = pair.filter(|(pattern, _)| !pattern.is_empty())?;
                    Some(json!({"filePattern": pattern, "verbosity": parse_level(level)?}))
                });
                earlier().map(Some).chain(added).collect::<Option<_>>()?
            }
            Kind::Version => match go::parse_bool(text) {
                Some(wanted) => wanted.to_string().into(),
                None => (text == "raw" || is_our_release(text)).then_some(text)?.into(),
            },
        })
    }

    /// Reads a field's value, which is not `null`.
    pub fn decode(self, value: &Value) -> Option<Value> {
        let reparse = |text: &str| self.parse(text, &Value::Null);
        match self {
            Kind::Bool => value.as_bool().map(Value::from),
            Kind::Int | Kind::Level => reparse(&value.as_i64()?.to_string()),
            Kind::Float => reparse(&value.as_number()?.to_string()),
            Kind::DurationOrNanoseconds if value.is_i64() => Some(value.clone()),
            Kind::Duration | Kind::DurationOrNanoseconds => reparse(value.as_str()?),
            Kind::Quantity if value.is_number() => reparse(&value.to_string()),
            Kind::Quantity => reparse(value.as_str()?.trim()),
            Kind::Text(_) | Kind::Choice(_) | Kind::File | Kind::Folder | Kind::Ip | Kind::IpPort | Kind::Version => {
                value.as_str().map(Value::from)
            }
            Kind::List(word) => value.as_array()?.iter().map(|item| Kind::Text(word).decode_or_zero(item)).collect(),
            Kind::Gates => {
                let gates = value.as_object()?.iter();
                gates.map(|(name, state)| Some((name, Kind::Bool.decode_or_zero(state)?))).collect()
            }
            Kind::VModule => {
                let items = value.as_array()?.iter().map(|item| {
                    let pattern = Kind::File.decode_or_zero(&item["filePattern"])?;
                    let usable = pattern.as_str().is_some_and(|text| !text.is_empty() && !text.contains(['=', ',']));
                    let verbosity = Kind::Level.decode_or_zero(&item["verbosity"])?;
                    usable.then(|| json!({"filePattern": pattern, "verbosity": verbosity}))
                });
                items.collect()
            }
        }
    }

    fn decode_or_zero(self, value: &Value) -> Option<Value> {
        if value.is_null() { Some(self.zero()) } else { self.decode(value) }
    }

    /// What [`Kind::parse`] allows.
    pub fn flag_rule(self) -> &'static str {
        match self {
            Kind::Bool => "must be true or false",
            Kind::Int => "must be a whole number from -2147483648 to 2147483647",
            Kind::Level => "must be a whole number from 0 to 2147483647",
            Kind::Float => "must be a number, such as 5 or 0.5",
            Kind::Duration | Kind::DurationOrNanoseconds => "must be a duration with a unit, such as 30s or 1h30m",
            Kind::Quantity => "must be a size, such as 512, 1k or 64Ki",
            Kind::Text(_) | Kind::Choice(_) | Kind::File | Kind::Folder => "must be text",
            Kind::Ip => "must be an IP address",
            Kind::IpPort => {
                "must be an IP address with an optional port from 1 to 65535, such as 0.0.0.0:80 or [::]:80"
            }
            Kind::List(_) => "must be a comma-separated list, with any quotes around whole items",
            Kind::Gates => "must be a comma-separated list of Name=true or Name=false",
            Kind::VModule => "must be a comma-separated list of pattern=level",
            Kind::Version => "must be true, false, raw, or the release that --version prints with another suffix",
        }
    }

    /// What [`Kind::decode`] allows.
    pub fn field_rule(self) -> &'static str {
        match self {
            Kind::Bool => "must be true or false, without quotes",
            Kind::Int => "must be a whole number from -2147483648 to 2147483647, without quotes",
            Kind::Level => "must be a whole number from 0 to 2147483647, without quotes",
            Kind::Float => "must be a number, such as 5 or 0.5, without quotes",
            Kind::Text(_) | Kind::Choice(_) | Kind::File | Kind::Folder | Kind::Ip | Kind::IpPort => {
                "must be a string; put it in quotes"
            }
            Kind::List(_) => "must be a list of strings",
            Kind::Gates => "must map each name to true or false, without quotes",
            Kind::VModule => "must be a list of {filePattern, verbosity}, each with a pattern that has no = or comma",
            Kind::Duration | Kind::DurationOrNanoseconds | Kind::Quantity | Kind::Version => self.flag_rule(),
        }
    }

    /// The value as kube-proxy prints a flag's.
    pub fn print(self, value: &Value) -> String {
        let items = || value.as_array().into_iter().flatten();
        match self {
            Kind::Float => go::format_float(value.as_f64().unwrap_or_default()),
            Kind::List(_) => format!("[{}]", items().map(plain).collect::<Vec<_>>().join(",")),
            Kind::Gates => {
                let gates = value.as_object().into_iter().flatten();
                let mut pairs: Vec<_> = gates.map(|(name, state)| format!("{name}={state}")).collect();
                pairs.sort();
                pairs.join(",")
            }
            Kind::VModule => {
                let pairs = items().map(|item| format!("{}={}", plain(&item["filePattern"]), item["verbosity"]));
                pairs.collect::<Vec<_>>().join(",")
            }
            _ => plain(value),
        }
    }
}

/// A string without quotes, and anything else as JSON.
pub fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

fn parse_level(text: &str) -> Option<i32> {
    text.bytes().all(|byte| byte.is_ascii_digit()).then(|| text.parse().ok())?
}

/// Going through the shortest text keeps 0.1 from becoming 0.10000000149.
fn single_precision(text: &str) -> Option<Value> {
    let number = text.parse::<f32>().ok().filter(|number| number.is_finite())?;
    number.to_string().parse::<f64>().ok().map(Value::from)
}

fn is_our_release(text: &str) -> bool {
    let is_suffix = |suffix: &str| {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "-+.".contains(c);
        suffix.is_empty() || suffix.len() > 1 && suffix.starts_with(['-', '+']) && suffix.chars().all(allowed)
    };
    text.strip_prefix(KUBERNETES_VERSION).is_some_and(is_suffix)
}
