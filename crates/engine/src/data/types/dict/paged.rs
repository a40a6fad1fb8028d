//! A vector in pages, so that growing never copies more than one of them, and a clone shares them.
//!
//! Invariant: the items are those of the books, then of the loose pages, then of the tail. The
//! tail is empty only if everything is.
//!
//! A clone takes a step per book. The first change to a shared item copies its book and its page.

use std::ops::{Index, IndexMut};

use triomphe::Arc;

use crate::data::memory::allocated;

/// The pages of a book.
const BOOK: usize = 63;

/// `PAGE` items and a reference count should just fill a size class of the allocator.
#[derive(Clone, Debug, Default)]
pub struct Paged<T, const PAGE: usize> {
    books: Vec<Arc<[Arc<[T; PAGE]>; BOOK]>>,
    pages: Vec<Arc<[T; PAGE]>>,
    tail: Vec<T>,
}

impl<T: Clone, const PAGE: usize> Paged<T, PAGE> {
    #[inline]
    pub fn len(&self) -> usize {
        self.page_count() * PAGE + self.tail.len()
    }

    #[inline]
    fn page_count(&self) -> usize {
        self.books.len() * BOOK + self.pages.len()
    }

    pub fn heap_bytes(&self) -> usize {
        const WORD: usize = size_of::<usize>();
        allocated(self.books.capacity() * WORD)
            + allocated(self.pages.capacity() * WORD)
            + allocated(self.tail.capacity() * size_of::<T>())
            + self.books.len() * allocated(WORD + BOOK * WORD)
            + self.page_count() * allocated(WORD + PAGE * size_of::<T>())
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        let pages = self.books.iter().flat_map(|book| book.iter()).chain(&self.pages);
        pages.flat_map(|page| page.iter()).chain(&self.tail)
    }

    pub fn push(&mut self, value: T) {
        if let Some(page) = seal(&mut self.tail) {
            self.books.extend(seal(&mut self.pages));
            self.pages.push(page);
        }
        if self.tail.len() == self.tail.capacity() {
            self.tail.reserve_exact((self.tail.len() / 2 + 1).min(PAGE - self.tail.len()));
        }
        self.tail.push(value);
    }

    pub fn pop(&mut self) -> Option<T> {
        let value = self.tail.pop();
        if self.tail.is_empty() {
            if self.pages.is_empty() {
                self.pages = reopen(&mut self.books);
            }
            self.tail = reopen(&mut self.pages);
        } else if self.tail.len() < self.tail.capacity() / 4 {
            self.tail.shrink_to(self.tail.len() * 2);
        }
        value
    }
}

/// Takes the items if there are `N` of them.
fn seal<T, const N: usize>(items: &mut Vec<T>) -> Option<Arc<[T; N]>> {
    (items.len() == N).then(|| std::mem::take(items))?.try_into().ok().map(Arc::new)
}

/// The items of the last array, if there is one.
fn reopen<T: Clone, const N: usize>(sealed: &mut Vec<Arc<[T; N]>>) -> Vec<T> {
    let last = sealed.pop();
    if sealed.len() <= sealed.capacity() / 4 {
        sealed.shrink_to(sealed.len() * 2);
    }
    last.map_or_else(Vec::new, |items| Arc::unwrap_or_clone(items).into())
}

impl<T: Clone, const PAGE: usize> Index<usize> for Paged<T, PAGE> {
    type Output = T;

    #[inline]
    fn index(&self, index: usize) -> &T {
        let (number, within) = (index / PAGE, index % PAGE);
        if number / BOOK < self.books.len() {
            &self.books[number / BOOK][number % BOOK][within]
        } else if number < self.page_count() {
            &self.pages[number - self.books.len() * BOOK][within]
        } else {
            &self.tail[index - self.page_count() * PAGE]
        }
    }
}

impl<T: Clone, const PAGE: usize> IndexMut<usize> for Paged<T, PAGE> {
    #[inline]
    fn index_mut(&mut self, index: usize) -> &mut T {
        let (number, page_count) = (index / PAGE, self.page_count());
        let page = if number / BOOK < self.books.len() {
            &mut Arc::make_mut(&mut self.books[number / BOOK])[number % BOOK]
        } else if number < page_count {
            &mut self.pages[number - self.books.len() * BOOK]
        } else {
            return &mut self.tail[index - page_count * PAGE];
        };
        &mut Arc::make_mut(page)[index % PAGE]
    }
}

#[test]
fn a_clone_keeps_its_items_while_the_original_grows_changes_and_shrinks() {
    let (mut paged, mut model) = (Paged::<i32, 7>::default(), Vec::new());
    let (mut rng, mut clones) = (fastrand::Rng::with_seed(1), Vec::new());
    for step in 0..40_000 {
        if rng.u8(..10) < if step < 15_000 { 8 } else { 2 } {
            paged.push(step);
            model.push(step);
        } else {
            assert_eq!(paged.pop(), model.pop());
        }
        assert_eq!(paged.len(), model.len());
        if let Some(index) = rng.choice(0..model.len()) {
            assert_eq!(paged[index], model[index]);
            (paged[index], model[index]) = (-step, -step);
        }
        clones.extend((step % 1000 == 0).then(|| (paged.clone(), model.clone())));
    }
    assert!(clones.iter().all(|(paged, model)| paged.iter().eq(model)));
    while paged.pop().is_some() {}
    assert_eq!(paged.heap_bytes(), 0);
}
