//! Listeners, transports, TLS, and a connection's buffers.

pub mod connection;
pub mod listen;
pub mod peer;
pub mod tls;
pub mod transport;
