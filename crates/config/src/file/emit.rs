//! YAML in the very form that Go's library writes, so that our documents and kube-proxy's compare equal as bytes.

use serde_json::Value;

use super::scalar::needs_quotes;
use crate::go::format_float;

/// A string is folded at its first space past this column.
const WIDTH: usize = 80;

pub fn document(root: &Value) -> String {
    let mut emitter = Emitter::default();
    emitter.mapping(root, 0);
    emitter.text
}

#[derive(Default)]
struct Emitter {
    text: String,
    column: usize,
}

impl Emitter {
    fn put(&mut self, text: &str) {
        self.text.push_str(text);
        self.column += text.chars().count();
    }

    fn end_line(&mut self) {
        self.text.push('\n');
        self.column = 0;
    }

    fn indent(&mut self, column: usize) {
        self.put(&" ".repeat(column.saturating_sub(self.column)));
    }

    fn mapping(&mut self, mapping: &Value, indent: usize) {
        let mut entries: Vec<_> = mapping.as_object().into_iter().flatten().collect();
        entries.sort_by_key(|(key, _)| *key);
        for (key, value) in entries {
            self.indent(indent);
            self.string(key, None);
            self.put(":");
            match value {
                Value::Object(_) => {
                    self.end_line();
                    self.mapping(value, indent + 2);
                }
                Value::Array(items) if !items.is_empty() => {
                    self.end_line();
                    items.iter().for_each(|item| self.item(item, indent));
                }
                _ => self.scalar(value, indent + 2),
            }
        }
    }

    fn item(&mut self, item: &Value, indent: usize) {
        self.indent(indent);
        self.put("-");
        if item.is_object() { self.mapping(item, indent + 2) } else { self.scalar(item, indent + 2) }
    }

    fn scalar(&mut self, value: &Value, indent: usize) {
        self.put(" ");
        match value {
            Value::String(text) if fits_block(text) => return self.block(text, indent),
            Value::String(text) => self.string(text, Some(indent)),
            Value::Number(number) if number.is_f64() => self.put(&format_float(number.as_f64().unwrap_or_default())),
            _ => self.put(&value.to_string()),
        }
        self.end_line();
    }

    fn block(&mut self, text: &str, indent: usize) {
        self.put(if text.starts_with([' ', '\n']) { "|2" } else { "|" });
        self.put(match text.strip_suffix('\n') {
            None => "-",
            Some(rest) if rest.is_empty() || rest.ends_with('\n') => "+",
            Some(_) => "",
        });
        self.end_line();
        for line in text.split_terminator('\n') {
            self.indent(if line.is_empty() { 0 } else { indent });
            self.put(line);
            self.end_line();
        }
    }

    /// `fold_to` is the indent of continuation lines; a key has none.
    fn string(&mut self, text: &str, fold_to: Option<usize>) {
        let (quote, body) = if needs_quotes(text) || !text.chars().all(is_printable) {
            ("\"", text.chars().map(escaped).collect())
        } else if fits_plain(text) {
            ("", text.to_owned())
        } else {
            ("'", text.replace('\'', "''"))
        };
        self.put(quote);
        for (at, character) in body.char_indices() {
            let (before, after) = (&body[..at], &body[at + character.len_utf8()..]);
            let is_gap = character == ' ' && !before.is_empty() && !before.ends_with(' ') && !after.is_empty();
            // A space at the start of a line survives only behind a backslash.
            let needs_backslash = after.starts_with(' ');
            match fold_to {
                Some(indent) if is_gap && self.column > WIDTH && (!needs_backslash || quote == "\"") => {
                    self.end_line();
                    self.indent(indent);
                    self.put(if needs_backslash { "\\" } else { "" });
                }
                _ => self.put(character.encode_utf8(&mut [0; 4])),
            }
        }
        self.put(quote);
    }
}

fn is_printable(character: char) -> bool {
    matches!(character, ' '..='~' | '\u{a0}'..='\u{fffd}') && !matches!(character, '\u{2028}' | '\u{2029}' | '\u{feff}')
}

fn fits_block(text: &str) -> bool {
    text.contains('\n')
        && text.chars().all(|character| character == '\n' || is_printable(character))
        && !text.ends_with(' ')
        && !text.contains(" \n")
}

fn fits_plain(text: &str) -> bool {
    let spaced = format!("{text} ");
    !(text.starts_with(|first| " #,[]{}&*!|>'\"%@`".contains(first))
        || ["---", "...", "- ", "? "].iter().any(|start| spaced.starts_with(start))
        || spaced.contains(": ")
        || text.contains(" #")
        || text.ends_with(' '))
}

fn escaped(character: char) -> String {
    const NAMED: [(char, char); 11] = [
        ('"', '"'),
        ('\\', '\\'),
        ('\0', '0'),
        ('\x07', 'a'),
        ('\x08', 'b'),
        ('\t', 't'),
        ('\n', 'n'),
        ('\x0b', 'v'),
        ('\x0c', 'f'),
        ('\r', 'r'),
        ('\x1b', 'e'),
    ];
    match (NAMED.iter().find(|(named, _)| *named == character), u32::from(character)) {
        (Some((_, letter)), _) => format!("\\{letter}"),
        _ if is_printable(character) => character.to_string(),
        (_, code @ ..=0xff) => format!("\\x{code:02X}"),
        (_, code @ ..=0xffff) => format!("\\u{code:04X}"),
        (_, code) => format!("\\U{code:08X}"),
    }
}
