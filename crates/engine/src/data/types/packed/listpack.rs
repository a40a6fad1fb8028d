//! What things would take up in Redis's listpack format.
//!
//! Settings such as `list-max-listpack-size` are in these terms, and clients can see their effect
//! in OBJECT ENCODING and in approximate stream trimming.

use super::element::Element;

/// The header and the terminator.
pub const FRAME_BYTES: usize = 7;

#[inline]
pub fn bytes(element: Element) -> usize {
    match element {
        Element::Int(0..128) => 2,
        Element::Int(-4096..4096) => 3,
        Element::Int(-0x8000..0x8000) => 4,
        Element::Int(-0x80_0000..0x80_0000) => 5,
        Element::Int(-0x8000_0000..0x8000_0000) => 6,
        Element::Int(_) => 10,
        Element::Bytes(string) if string.len() < 64 => string.len() + 2,
        Element::Bytes(string) => {
            let size = string.len() + if string.len() < 4096 { 2 } else { 5 };
            size + size.ilog2() as usize / 7 + 1
        }
    }
}
