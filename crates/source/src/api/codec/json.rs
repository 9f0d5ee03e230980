//! Finds where JSON objects end in a stream. Parsing them is left to serde.

use bytes::{Buf, Bytes, BytesMut};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Fault, within_limit};
use crate::wire::ListMeta;

/// Follows brackets and strings, and resumes where it stopped.
#[derive(Default)]
pub struct Scanner {
    scanned: usize,
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl Scanner {
    fn step(&mut self, byte: u8) {
        match byte {
            _ if self.escaped => self.escaped = false,
            b'"' => self.in_string = !self.in_string,
            b'\\' if self.in_string => self.escaped = true,
            _ if self.in_string => {}
            b'{' | b'[' => self.depth += 1,
            b'}' | b']' => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
    }

    /// Takes the object at the front of the buffer, if all of it has arrived.
    fn object(&mut self, buffer: &mut BytesMut) -> Result<Option<Bytes>, Fault> {
        if buffer.first().is_some_and(|first| *first != b'{') {
            return Err(Fault::malformed("expected a JSON object"));
        }
        while let Some(&byte) = buffer.get(self.scanned) {
            self.scanned = within_limit(self.scanned as u64 + 1)?;
            self.step(byte);
            if self.depth == 0 {
                return Ok(Some(buffer.split_to(std::mem::take(&mut self.scanned)).freeze()));
            }
        }
        Ok(None)
    }
}

fn skip_separators(buffer: &mut BytesMut) {
    buffer.advance(buffer.iter().take_while(|byte| byte.is_ascii_whitespace() || **byte == b',').count());
}

pub fn next_event(scanner: &mut Scanner, buffer: &mut BytesMut) -> Result<Option<(String, Bytes)>, Fault> {
    #[derive(Deserialize)]
    struct WatchEvent<'a> {
        r#type: String,
        #[serde(borrow)]
        object: &'a RawValue,
    }

    skip_separators(buffer);
    let Some(frame) = scanner.object(buffer)? else { return Ok(None) };
    let event: WatchEvent = serde_json::from_slice(&frame).map_err(Fault::malformed)?;
    Ok(Some((event.r#type, frame.slice_ref(event.object.get().as_bytes()))))
}

/// A list's only array at the top level is its items.
#[derive(Default)]
pub struct List {
    /// The list with that array emptied.
    outline: Vec<u8>,
    outer: Scanner,
    in_items: bool,
    item: Scanner,
}

impl List {
    pub fn next(&mut self, buffer: &mut BytesMut) -> Result<Option<Bytes>, Fault> {
        loop {
            if self.in_items {
                skip_separators(buffer);
                if buffer.first() != Some(&b']') {
                    return self.item.object(buffer);
                }
            }
            let Ok(byte) = buffer.try_get_u8() else { return Ok(None) };
            self.outline.push(byte);
            within_limit(self.outline.len() as u64)?;
            self.outer.step(byte);
            self.in_items = byte == b'[' && self.outer.depth == 2 && !self.outer.in_string;
        }
    }

    pub fn finish(self) -> Option<(String, ListMeta)> {
        #[derive(Deserialize)]
        struct Outline {
            kind: String,
            metadata: ListMeta,
        }

        serde_json::from_slice(&self.outline).ok().map(|Outline { kind, metadata }| (kind, metadata))
    }
}
