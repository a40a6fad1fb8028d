//! The value types other than strings. They know nothing of keys, clients or replies.

pub mod array;
pub mod dict;
pub mod geohash;
pub mod hash;
pub mod hyperloglog;
pub mod list;
pub mod packed;
pub mod set;
pub mod stream;
pub mod zset;

use std::borrow::Cow;

/// A value with elements. Its handle is stored inside its key's entry, so keep that small.
///
/// A snapshot keeps a clone of a value that changes before it is saved. So a large form shares its
/// parts with its clones, and a change copies only the parts that it touches.
pub trait Collection: Clone + Default + Send + Sync + 'static {
    /// The number of elements.
    fn len(&self) -> usize;

    /// The heap memory behind the handle, with allocator rounding. Takes constant time.
    fn heap_bytes(&self) -> usize;

    /// What OBJECT ENCODING reports.
    fn encoding(&self) -> &'static str;
}

/// A collection whose small form is one buffer, which can be compressed.
pub trait Packable {
    /// That buffer, if the collection has that form.
    fn packed(&self) -> Option<Cow<'_, [u8]>>;

    /// `bytes` must come from [`Packable::packed`].
    fn from_packed(bytes: Box<[u8]>) -> Self;
}

/// The sizes at which compact forms convert, under their settings' names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub hash_max_listpack_entries: usize,
    pub hash_max_listpack_value: usize,
    pub set_max_intset_entries: usize,
    pub set_max_listpack_entries: usize,
    pub set_max_listpack_value: usize,
    pub zset_max_listpack_entries: usize,
    pub zset_max_listpack_value: usize,
    /// Elements per node if positive; -1 to -5 stand for nodes of 4 to 64 KiB.
    pub list_max_listpack_size: i64,
    /// The nodes at each end of a list that are left uncompressed. Zero stands for all.
    pub list_compress_depth: usize,
    pub stream_node_max_entries: usize,
    pub stream_node_max_bytes: usize,
    /// In seconds.
    pub stream_idmp_duration: usize,
    pub stream_idmp_maxsize: usize,
    /// A power of two, up to 65,536.
    pub array_slice_size: usize,
    pub array_sparse_kmax: usize,
    pub array_sparse_kmin: usize,
    pub hll_sparse_max_bytes: usize,
    /// The longest string.
    pub proto_max_bulk_len: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            hash_max_listpack_entries: 512,
            hash_max_listpack_value: 64,
            set_max_intset_entries: 512,
            set_max_listpack_entries: 128,
            set_max_listpack_value: 64,
            zset_max_listpack_entries: 128,
            zset_max_listpack_value: 64,
            list_max_listpack_size: -2,
            list_compress_depth: 0,
            stream_node_max_entries: 100,
            stream_node_max_bytes: 4096,
            stream_idmp_duration: 100,
            stream_idmp_maxsize: 100,
            array_slice_size: 4096,
            array_sparse_kmax: 10,
            array_sparse_kmin: 5,
            hll_sparse_max_bytes: 3000,
            proto_max_bulk_len: 512 << 20,
        }
    }
}
