//! What the targets share.

use fairlead_source::Resource;
use fairlead_source::fuzzing::{Format, Outcome};

type Decoder = fn(Resource, Format, &[u8], usize) -> Result<Vec<Outcome>, String>;

/// The first byte chooses the resource, the format and a size of piece. The rest is a body, which must read the same
/// whole and in pieces.
pub fn check_stream(input: &[u8], decode: Decoder) {
    let Some((&choice, body)) = input.split_first() else { return };
    let resource = Resource::ALL[usize::from(choice & 3)];
    let format = if choice & 4 == 0 { Format::Protobuf } else { Format::Json };
    let piece = usize::from(choice >> 3) + 1;
    assert_eq!(decode(resource, format, body, body.len()).ok(), decode(resource, format, body, piece).ok());
}
