//! Listeners, transports and TLS; connections and their buffers; and the handles by which any
//! thread reaches the clients and their loops.

pub mod clients;
pub mod connection;
pub mod listen;
pub mod loops;
pub mod pause;
pub mod peer;
pub mod tls;
pub mod transit;
pub mod transport;
