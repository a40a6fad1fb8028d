//! The geohash type.
