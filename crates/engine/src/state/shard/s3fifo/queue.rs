//! A queue in pages, so that growing never copies its items.
//!
//! Invariant: every page but the last is full, and the first has an item at or after `head` unless
//! the queue is empty.

use std::collections::VecDeque;

const PAGE: usize = 256;

#[derive(Default)]
pub struct Queue {
    pages: VecDeque<Vec<u64>>,
    head: usize,
    len: usize,
}

impl Queue {
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.pages.len() * PAGE * size_of::<u64>() + self.pages.capacity() * size_of::<Vec<u64>>()
    }

    pub fn get(&self, index: usize) -> Option<u64> {
        let at = self.head + index;
        self.pages.get(at / PAGE)?.get(at % PAGE).copied()
    }

    pub fn push_back(&mut self, item: u64) {
        match self.pages.back_mut().filter(|page| page.len() < PAGE) {
            Some(page) => page.push(item),
            None => self.pages.push_back_mut(Vec::with_capacity(PAGE)).push(item),
        }
        self.len += 1;
    }

    pub fn pop_front(&mut self) -> Option<u64> {
        let item = self.get(0)?;
        (self.head, self.len) = ((self.head + 1) % PAGE, self.len - 1);
        if self.head == 0 {
            self.pages.pop_front();
            if self.pages.len() < self.pages.capacity() / 4 {
                self.pages.shrink_to(2 * self.pages.len());
            }
        }
        Some(item)
    }
}

#[test]
fn items_leave_in_order_across_pages_and_take_their_memory_along() {
    let (mut queue, mut model) = (Queue::default(), VecDeque::new());
    let mut rng = fastrand::Rng::with_seed(1);
    for step in 0..20_000 {
        if rng.u8(..10) < if step / 5000 % 2 == 0 { 8 } else { 1 } {
            queue.push_back(step);
            model.push_back(step);
        } else {
            assert_eq!(queue.pop_front(), model.pop_front());
        }
        assert_eq!((queue.len(), queue.get(8)), (model.len(), model.get(8).copied()));
    }
    assert!(queue.bytes() < 2 * PAGE * size_of::<u64>());
}
