//! The engine's `order/sync.rs`, made of loom's parts.

pub use loom::sync::MutexGuard;
pub use loom::sync::atomic::{AtomicU64, fence};

use loom::sync::atomic::AtomicUsize;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

pub struct Mutex<T>(loom::sync::Mutex<T>);

impl<T> From<T> for Mutex<T> {
    fn from(value: T) -> Self {
        Self(loom::sync::Mutex::new(value))
    }
}

impl<T> Mutex<T> {
    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap()
    }

    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        self.0.try_lock().ok()
    }
}

/// A receiver sees an item only through the count, so without a fence it may miss the latest.
pub struct Channel<T> {
    items: std::sync::Mutex<VecDeque<T>>,
    sent: AtomicUsize,
    taken: std::sync::atomic::AtomicUsize,
}

pub type Sender<T> = Arc<Channel<T>>;
pub type Receiver<T> = Arc<Channel<T>>;

pub fn unbounded<T>() -> (Sender<T>, Receiver<T>) {
    let channel =
        Arc::new(Channel { items: Default::default(), sent: AtomicUsize::new(0), taken: 0.into() });
    (Arc::clone(&channel), channel)
}

impl<T> Channel<T> {
    pub fn send(&self, item: T) -> Result<(), ()> {
        self.sent.fetch_add(1, AcqRel);
        self.items.lock().map_err(drop)?.push_back(item);
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.sent.load(Acquire) <= self.taken.load(Acquire)
    }

    pub fn try_iter(&self) -> impl Iterator<Item = T> {
        std::iter::from_fn(|| {
            let item = (!self.is_empty()).then(|| self.items.lock().unwrap().pop_front())??;
            self.taken.fetch_add(1, AcqRel);
            Some(item)
        })
    }
}
