//! Parses and writes RESP2, RESP3 and inline commands.
