//! A vector in pages, so that growing never copies more than one of them.
//!
//! Invariant: every page but the last is full, and none is empty.

use std::ops::{Index, IndexMut};

use crate::data::memory::allocated;

const PAGE: usize = 1024;

#[derive(Clone, Debug, Default)]
pub struct Paged<T> {
    pages: Vec<Vec<T>>,
    len: usize,
}

impl<T> Paged<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn heap_bytes(&self) -> usize {
        let Some(last) = self.pages.last() else { return 0 };
        allocated(self.pages.capacity() * size_of::<Vec<T>>())
            + (self.pages.len() - 1) * allocated(PAGE * size_of::<T>())
            + allocated(last.capacity() * size_of::<T>())
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.pages.iter().flatten()
    }

    pub fn push(&mut self, value: T) {
        match self.pages.last_mut() {
            Some(page) if page.len() < PAGE => {
                if page.len() == page.capacity() {
                    page.reserve_exact((page.len() / 2 + 1).min(PAGE - page.len()));
                }
                page.push(value);
            }
            _ => self.pages.push(vec![value]),
        }
        self.len += 1;
    }

    pub fn pop(&mut self) -> Option<T> {
        let page = self.pages.last_mut()?;
        let value = page.pop();
        if page.is_empty() {
            self.pages.pop();
        } else if page.len() < page.capacity() / 4 {
            page.shrink_to(page.len() * 2);
        }
        self.len -= 1;
        value
    }
}

impl<T> Index<usize> for Paged<T> {
    type Output = T;

    fn index(&self, index: usize) -> &T {
        &self.pages[index / PAGE][index % PAGE]
    }
}

impl<T> IndexMut<usize> for Paged<T> {
    fn index_mut(&mut self, index: usize) -> &mut T {
        &mut self.pages[index / PAGE][index % PAGE]
    }
}
