//! Kubernetes' protobuf envelope and watch framing.

use bytes::{Buf, Bytes, BytesMut};
use prost::Message;

use super::{Fault, within_limit};
use crate::wire::ListMeta;

const MAGIC: &[u8] = b"k8s\0";

#[derive(Message)]
struct Envelope {
    #[prost(bytes = "bytes", tag = "2")]
    raw: Bytes,
}

#[derive(Message)]
struct TypeMeta {
    #[prost(string, tag = "2")]
    kind: String,
}

#[derive(Message)]
struct WatchEvent {
    #[prost(string, tag = "1")]
    kind: String,
    #[prost(message, required, tag = "2")]
    object: RawExtension,
}

#[derive(Message)]
struct RawExtension {
    #[prost(bytes = "bytes", tag = "1")]
    raw: Bytes,
}

pub fn unwrap(mut enveloped: Bytes) -> Result<Bytes, Fault> {
    skip_magic(&mut enveloped)?;
    Ok(Envelope::decode(enveloped).map_err(Fault::malformed)?.raw)
}

fn skip_magic(bytes: &mut impl Buf) -> Result<(), Fault> {
    if !bytes.chunk().starts_with(MAGIC) {
        return Err(Fault::malformed("the protobuf envelope is missing"));
    }
    bytes.advance(MAGIC.len());
    Ok(())
}

/// Takes one event's type and object, if its frame has arrived. A frame is a 32-bit length and that many bytes.
pub fn next_event(buffer: &mut BytesMut) -> Result<Option<(String, Bytes)>, Fault> {
    let Some(length) = buffer.first_chunk() else { return Ok(None) };
    let Some(frame) = take(buffer, length.len(), u32::from_be_bytes(*length).into())? else { return Ok(None) };
    let event = WatchEvent::decode(frame).map_err(Fault::malformed)?;
    Ok(Some((event.kind, unwrap(event.object.raw)?)))
}

fn take(buffer: &mut BytesMut, header: usize, length: u64) -> Result<Option<Bytes>, Fault> {
    let end = header + within_limit(length)?;
    Ok((buffer.len() >= end).then(|| buffer.split_to(end).freeze().slice(header..)))
}

/// An envelope whose field 2 is the list, whose field 1 is its metadata and whose field 2 is each item.
#[derive(Default)]
pub struct List {
    past_magic: bool,
    /// Bytes of the list still to come. At 0 the next field is the envelope's.
    remaining: u64,
    kind: String,
    metadata: Option<ListMeta>,
}

impl List {
    pub fn next(&mut self, buffer: &mut BytesMut) -> Result<Option<Bytes>, Fault> {
        if !self.past_magic {
            if buffer.len() < MAGIC.len() {
                return Ok(None);
            }
            skip_magic(buffer)?;
            self.past_magic = true;
        }
        while let Some(Field { number, header, length }) = Field::peek(buffer)? {
            let in_list = self.remaining > 0;
            if !in_list && number == 2 {
                buffer.advance(header);
                self.remaining = length;
                continue;
            }
            let Some(value) = take(buffer, header, length)? else { break };
            if in_list {
                let remaining = self.remaining.checked_sub(header as u64 + length);
                self.remaining = remaining.ok_or_else(|| Fault::malformed("an item runs past the end of its list"))?;
            }
            match (in_list, number) {
                (false, 1) => self.kind = TypeMeta::decode(value).map_err(Fault::malformed)?.kind,
                (true, 1) => self.metadata = Some(ListMeta::decode(value).map_err(Fault::malformed)?),
                (true, 2) => return Ok(Some(value)),
                _ => {}
            }
        }
        Ok(None)
    }

    pub fn finish(self) -> Option<(String, ListMeta)> {
        Some((self.kind, self.metadata.filter(|_| self.remaining == 0)?))
    }
}

struct Field {
    number: u64,
    header: usize,
    length: u64,
}

impl Field {
    fn peek(buffer: &[u8]) -> Result<Option<Self>, Fault> {
        let mut rest = buffer;
        let Some(key) = varint(&mut rest)? else { return Ok(None) };
        if key & 7 != 2 {
            return Err(Fault::malformed("a list holds a field that has no length"));
        }
        Ok(varint(&mut rest)?.map(|length| Self { number: key >> 3, header: buffer.len() - rest.len(), length }))
    }
}

/// `None` until its last byte has arrived.
fn varint(bytes: &mut &[u8]) -> Result<Option<u64>, Fault> {
    if bytes.len() < 10 && bytes.iter().all(|byte| byte & 0x80 != 0) {
        return Ok(None);
    }
    prost::decode_length_delimiter(bytes).map(|value| Some(value as u64)).map_err(Fault::malformed)
}
