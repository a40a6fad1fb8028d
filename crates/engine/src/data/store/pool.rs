//! The memory of a large table's segments.
//!
//! Invariant: an [`Array`] owns its items, which lie in a cell of its pool if it has one.
//!
//! The general allocator would take a quarter more for blocks of a few KiB that keep being replaced.

use super::slab::{Slab, rounded};
use crate::data::memory::allocated;
use parking_lot::Mutex;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::Arc;

/// Only the thread that has the table takes the lock.
pub type Pool = Arc<Mutex<Slab>>;

pub struct Array<T: Copy> {
    items: NonNull<[T]>,
    pool: Option<Pool>,
}

// SAFETY: it owns its items, as a box does.
unsafe impl<T: Copy + Send> Send for Array<T> {}

impl<T: Copy> Array<T> {
    /// At least `least` items, and as many more as fit in the same memory.
    pub fn filled(item: T, least: usize, pool: Option<Pool>) -> Self {
        const { assert!(size_of::<T>() == 8) };
        let bytes = least.max(1) * size_of::<T>();
        let Some(slab) = &pool else {
            let items = vec![item; allocated(bytes) / size_of::<T>()].into_boxed_slice();
            return Self { items: NonNull::from(Box::leak(items)), pool };
        };
        let len = rounded(bytes) / size_of::<T>();
        let start = slab.lock().allocate(rounded(bytes)).cast::<T>();
        // SAFETY: the cell is aligned to 8, and has room for `len` items.
        (0..len).for_each(|index| unsafe { start.add(index).write(item) });
        Self { items: NonNull::slice_from_raw_parts(start, len), pool }
    }

    /// Another from the same source.
    pub fn sibling(&self, item: T, least: usize) -> Self {
        Self::filled(item, least, self.pool.clone())
    }
}

impl<T: Copy> Drop for Array<T> {
    fn drop(&mut self) {
        let Some(mut slab) = self.pool.as_ref().map(|pool| pool.lock()) else {
            // SAFETY: `filled` leaked this box.
            return drop(unsafe { Box::from_raw(self.items.as_ptr()) });
        };
        // SAFETY: `filled` took a cell of this size from this slab.
        unsafe { slab.free(self.items.cast(), self.items.len() * size_of::<T>()) };
        while slab.release_page() {}
    }
}

impl<T: Copy> Deref for Array<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: by the invariant, and `filled` has written every item.
        unsafe { self.items.as_ref() }
    }
}

impl<T: Copy> DerefMut for Array<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as above, and `&mut self` excludes other borrows.
        unsafe { self.items.as_mut() }
    }
}

#[test]
fn arrays_of_any_size_keep_their_items_and_give_all_memory_back() {
    let (pool, mut rng) = (Pool::default(), fastrand::Rng::with_seed(1));
    let mut arrays: Vec<(u64, Array<u64>)> = Vec::new();
    for item in 0..3000 {
        let least = rng.usize(..3000);
        arrays.push((item, Array::filled(item, least, rng.bool().then(|| pool.clone()))));
        assert!((least..=least * 5 / 4 + 2).contains(&arrays[arrays.len() - 1].1.len()));
        if arrays.len() > 100 {
            let (item, array) = arrays.swap_remove(rng.usize(..100));
            assert!(array.iter().all(|other| *other == item));
        }
    }
    drop(arrays);
    let slab = pool.lock();
    assert_eq!((slab.live_bytes(), slab.idle_bytes()), (0, 0));
}
