//! Parses and writes RESP2, RESP3 and inline commands. Knows no command.

mod frame;
mod inline;
mod number;
mod reply;
mod request;
mod shared;

pub use frame::{BadFrame, Frame};
pub use inline::{UnbalancedQuotes, split_words};
pub use number::{DoubleText, format_double, parse_float, parse_int};
pub use reply::{Open, Piece, Reply, write_command};
pub use request::{
    Framer, Head, HeadPattern, Parsed, ProtocolError, RequestLimits, Span, parse_request,
    split_inline,
};
pub use shared::{Excerpt, LEAD_BYTES, SHARED_FROM_BYTES, Shared};
