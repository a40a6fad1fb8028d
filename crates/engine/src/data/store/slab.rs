//! The memory of one table's entries: pages of 64 KiB, each cut into cells of one size.
//!
//! Invariant: a cell is either handed out, or on its page's free list, or past the page's
//! high-water mark. So the live cells of a page can be listed, moved elsewhere, and the page
//! given back to the system.
//!
//! A general allocator cannot do that, its size classes are coarser, and its pages belong to a
//! thread, whereas a shard moves between threads.

use super::prefetch::prefetch;
use crate::data::memory::allocated;
use std::alloc::Layout;
use std::ptr::NonNull;

const PAGE_BYTES: usize = 64 << 10;
const HUGE_PAGE_BYTES: usize = 2 << 20;
/// Address space is reserved in regions that grow with the table, from the first size to the last.
const FIRST_REGION_PAGES: usize = 4;
const MAX_REGION_PAGES: usize = 512;
/// A table gets huge pages only past this many pages, so that a small one stays small.
const SMALL_TABLE_PAGES: usize = 64;
/// Larger entries, which only very long keys make, come from the general allocator.
const MAX_CELL_BYTES: usize = 16 << 10;
const NO_CELL: u16 = u16::MAX;

/// Cell sizes in steps of 8 bytes up to 256, then of at most 1/16, widened to fill a page.
const fn cell_bytes_for(size: usize) -> usize {
    let step = if size <= 256 { 8 } else { size.next_power_of_two() / 32 };
    PAGE_BYTES / (PAGE_BYTES / size.next_multiple_of(step)) / 8 * 8
}

/// The class of each size in units of 8 bytes, and the cell size of each class.
static CLASSES: ([u8; MAX_CELL_BYTES / 8 + 1], [u16; 128]) = {
    let (mut class_of, mut cell_bytes) = ([0; MAX_CELL_BYTES / 8 + 1], [0; 128]);
    let (mut units, mut class) = (1, 0);
    while units < class_of.len() {
        if units * 8 > cell_bytes[class] as usize {
            class += 1;
            cell_bytes[class] = cell_bytes_for(units * 8) as u16;
        }
        class_of[units] = class as u8;
        units += 1;
    }
    (class_of, cell_bytes)
};

#[inline]
fn class_of(size: usize) -> Option<usize> {
    CLASSES.0.get(size.div_ceil(8)).map(|class| usize::from(*class))
}

#[inline]
fn cell_bytes(class: usize) -> usize {
    usize::from(CLASSES.1[class])
}

/// The bytes that an entry of `size` bytes takes.
#[inline]
pub fn rounded(size: usize) -> usize {
    class_of(size).map_or_else(|| allocated(size), cell_bytes)
}

/// Whether an allocation for `old` bytes may be kept, and later freed, as one for `new` bytes.
#[inline]
pub fn interchangeable(old: usize, new: usize) -> bool {
    old == new || class_of(old).is_some_and(|class| Some(class) == class_of(new))
}

struct Page {
    start: NonNull<u8>,
    class: u8,
    live: u16,
    cells: u16,
    /// Cells from here on have never been handed out.
    high_water: u16,
    /// The offset of the first free cell, in units of 8 bytes. Each holds the next one's.
    free: u16,
    /// Its index in its class's `open` list, while it is there.
    open_at: u32,
}

#[derive(Default, Clone)]
struct Class {
    /// The pages with room.
    open: Vec<u32>,
    free_cells: usize,
}

#[derive(Default)]
pub struct Slab {
    /// Each region's address and first page, by address.
    regions: Vec<(usize, usize)>,
    pages: Vec<Page>,
    /// The pages of all regions, touched or not.
    mapped_pages: usize,
    classes: Vec<Class>,
    /// Empty pages that are still resident, and those given back.
    spare: Vec<u32>,
    released: Vec<u32>,
    live_bytes: usize,
}

// SAFETY: the slab owns the memory that it points to.
unsafe impl Send for Slab {}

impl Slab {
    /// The bytes of the cells handed out.
    #[inline]
    pub fn live_bytes(&self) -> usize {
        self.live_bytes
    }

    /// The bytes that are resident but hold nothing.
    pub fn idle_bytes(&self) -> usize {
        ((self.pages.len() - self.released.len()) * PAGE_BYTES).saturating_sub(self.live_bytes)
    }

    /// At least 8 bytes, aligned to 8.
    #[inline]
    pub fn allocate(&mut self, size: usize) -> NonNull<u8> {
        self.live_bytes += rounded(size);
        let Some(class) = class_of(size) else {
            let layout = oversized(size);
            // SAFETY: the size is not zero.
            let start = unsafe { std::alloc::alloc(layout) };
            return NonNull::new(start).unwrap_or_else(|| std::alloc::handle_alloc_error(layout));
        };
        let id = match self.classes.get(class).and_then(|class| class.open.last()) {
            Some(id) => *id,
            None => self.open_page(class),
        };
        let page = &mut self.pages[id as usize];
        // SAFETY: an open page has a cell on its free list or past its high-water mark.
        let cell = unsafe {
            if page.free == NO_CELL {
                page.high_water += 1;
                page.start.add(usize::from(page.high_water - 1) * cell_bytes(class))
            } else {
                let cell = page.start.add(usize::from(page.free) * 8);
                page.free = cell.cast::<u16>().read();
                cell
            }
        };
        page.live += 1;
        self.classes[class].free_cells -= 1;
        if page.live == page.cells {
            self.classes[class].open.pop();
        }
        cell
    }

    /// # Safety
    /// `cell` must come from this slab, for a size interchangeable with `size`, and not be used again.
    #[inline]
    pub unsafe fn free(&mut self, cell: NonNull<u8>, size: usize) {
        self.live_bytes -= rounded(size);
        let Some(class) = class_of(size) else {
            // SAFETY: `allocate` made it with this layout.
            return unsafe { std::alloc::dealloc(cell.as_ptr(), oversized(size)) };
        };
        let address = cell.addr().get();
        let region = self.regions.partition_point(|(start, _)| *start <= address) - 1;
        let (region_start, first_page) = self.regions[region];
        let id = first_page + (address - region_start) / PAGE_BYTES;
        let (page, class) = (&mut self.pages[id], &mut self.classes[class]);
        // SAFETY: the cell is ours again.
        unsafe { cell.cast::<u16>().write(page.free) };
        page.free = (address % PAGE_BYTES / 8) as u16;
        class.free_cells += 1;
        if page.live == page.cells {
            page.open_at = class.open.len() as u32;
            class.open.push(id as u32);
        }
        page.live -= 1;
        if page.live == 0 {
            self.retire(id as u32);
        }
    }

    /// Empties one sparse page, if its cells fit into other pages. `moved` is told each cell's new
    /// place, after its bytes are there. Returns whether a page was emptied.
    pub fn compact_page(&mut self, mut moved: impl FnMut(NonNull<u8>, NonNull<u8>)) -> bool {
        let spare_bytes = |(index, class): &(usize, &Class)| class.free_cells * cell_bytes(*index);
        let Some((index, class)) = self.classes.iter().enumerate().max_by_key(spare_bytes) else {
            return false;
        };
        let candidates = class.open.iter().step_by(class.open.len() / 64 + 1);
        let Some(&id) = candidates.min_by_key(|id| self.pages[**id as usize].live) else {
            return false;
        };
        let Page { start, cells, high_water, mut free, .. } = self.pages[id as usize];
        if class.free_cells < usize::from(cells) {
            return false;
        }

        let size = cell_bytes(index);
        // The free list goes through the page in any order, and each link would wait for the last.
        let lines = (0..usize::from(high_water) * size).step_by(64);
        lines.for_each(|offset| prefetch(start.as_ptr().wrapping_add(offset)));
        let mut is_free = [0u64; PAGE_BYTES / 8 / 64];
        while free != NO_CELL {
            is_free[usize::from(free) / 64] |= 1 << (free % 64);
            // SAFETY: the free list links cells of this page.
            free = unsafe { start.add(usize::from(free) * 8).cast::<u16>().read() };
        }
        // The other pages have room for its live cells, so it is not reopened meanwhile.
        self.retire(id);
        for offset in (0..usize::from(high_water)).map(|cell| cell * size) {
            if is_free[offset / 8 / 64] >> (offset / 8 % 64) & 1 == 0 {
                let to = self.allocate(size);
                self.live_bytes -= size;
                // SAFETY: both are cells of `size` bytes, on different pages.
                let from = unsafe {
                    to.copy_from_nonoverlapping(start.add(offset), size);
                    start.add(offset)
                };
                moved(from, to);
            }
        }
        true
    }

    /// Gives one empty page back to the system, unless only a few are left for reuse.
    pub fn release_page(&mut self) -> bool {
        let keep = if self.live_bytes == 0 { 0 } else { 2 };
        if self.spare.len() <= keep {
            return false;
        }
        let id = self.spare.swap_remove(0);
        let start = self.pages[id as usize].start.as_ptr();
        // The kernel would otherwise fill the hole again, to restore the huge page.
        if id as usize >= SMALL_TABLE_PAGES {
            let huge_page = start.map_addr(|address| address & !(HUGE_PAGE_BYTES - 1));
            advise(huge_page, HUGE_PAGE_BYTES, libc::MADV_NOHUGEPAGE);
        }
        // SAFETY: the page is ours and holds no live cell.
        unsafe { libc::madvise(start.cast(), PAGE_BYTES, libc::MADV_DONTNEED) };
        self.released.push(id);
        true
    }

    /// Takes an open page away from its class.
    fn retire(&mut self, id: u32) {
        let Page { class, open_at, cells, live, .. } = self.pages[id as usize];
        let class = &mut self.classes[usize::from(class)];
        class.free_cells -= usize::from(cells - live);
        class.open.swap_remove(open_at as usize);
        if let Some(swapped) = class.open.get(open_at as usize) {
            self.pages[*swapped as usize].open_at = open_at;
        }
        self.spare.push(id);
    }

    #[cold]
    fn open_page(&mut self, class: usize) -> u32 {
        if self.classes.len() <= class {
            self.classes.resize(class + 1, Class::default());
        }
        let reused = self.spare.pop().or_else(|| self.released.pop());
        let start = match reused {
            Some(id) => self.pages[id as usize].start,
            None => self.untouched_page(),
        };
        let cells = (PAGE_BYTES / cell_bytes(class)) as u16;
        let page = Page {
            start,
            class: class as u8,
            live: 0,
            cells,
            high_water: 0,
            free: NO_CELL,
            open_at: 0,
        };
        let id = reused.unwrap_or(self.pages.len() as u32);
        match reused {
            Some(_) => self.pages[id as usize] = page,
            None => self.pages.push(page),
        }
        self.classes[class].open.push(id);
        self.classes[class].free_cells += usize::from(cells);
        id
    }

    fn untouched_page(&mut self) -> NonNull<u8> {
        if let Some(last) = self.pages.last().filter(|_| self.pages.len() < self.mapped_pages) {
            // SAFETY: the last page's region has another after it.
            return unsafe { last.start.add(PAGE_BYTES) };
        }
        let (alignment, advice) = match self.pages.len() {
            ..SMALL_TABLE_PAGES => (PAGE_BYTES, libc::MADV_NOHUGEPAGE),
            _ => (HUGE_PAGE_BYTES, libc::MADV_HUGEPAGE),
        };
        let bytes = region_bytes(self.pages.len());
        let start = map_region(bytes, alignment);
        advise(start.as_ptr(), bytes, advice);
        self.mapped_pages += bytes / PAGE_BYTES;
        self.regions.push((start.addr().get(), self.pages.len()));
        self.regions.sort_unstable();
        start
    }
}

impl Drop for Slab {
    fn drop(&mut self) {
        for &(_, first_page) in &self.regions {
            let start = self.pages[first_page].start;
            // SAFETY: this page starts a region, and the table has let go of every cell.
            unsafe { libc::munmap(start.as_ptr().cast(), region_bytes(first_page)) };
        }
    }
}

/// Whether an entry of this size must be freed by itself, and not just with its slab.
pub fn is_oversized(size: usize) -> bool {
    class_of(size).is_none()
}

fn oversized(size: usize) -> Layout {
    Layout::from_size_align(size, 8).expect("an entry is under 4 GiB")
}

/// Sets a huge page policy. A kernel without huge pages refuses, which is harmless.
fn advise(start: *mut u8, len: usize, advice: i32) {
    // SAFETY: this advice changes no memory's content.
    unsafe { libc::madvise(start.cast(), len, advice) };
}

/// The size of the region that starts with this page.
fn region_bytes(first_page: usize) -> usize {
    (3 * first_page).clamp(FIRST_REGION_PAGES, MAX_REGION_PAGES) * PAGE_BYTES
}

/// Takes the highest aligned place of those mapped. It then mostly adjoins the previous region, and
/// the kernel, which allows a process only so many mappings, counts the two as one.
fn map_region(bytes: usize, alignment: usize) -> NonNull<u8> {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: maps more than is needed, and unmaps what lies outside the aligned region within it.
    unsafe {
        let protection = libc::PROT_READ | libc::PROT_WRITE;
        let mapped = libc::mmap(std::ptr::null_mut(), bytes + alignment, protection, flags, -1, 0);
        if mapped == libc::MAP_FAILED {
            std::alloc::handle_alloc_error(oversized(bytes));
        }
        let trail = mapped.addr() % alignment;
        let start = mapped.byte_add(alignment - trail);
        libc::munmap(mapped, alignment - trail);
        if trail > 0 {
            libc::munmap(start.byte_add(bytes), trail);
        }
        NonNull::new_unchecked(start.cast())
    }
}

#[test]
fn address_space_follows_the_size_of_a_table_and_cells_are_found_in_every_region() {
    let (mut slab, mut cells) = (Slab::default(), Vec::new());
    for _ in 0..6000 {
        cells.push(slab.allocate(MAX_CELL_BYTES));
        assert!(slab.mapped_pages <= 4 * slab.pages.len());
    }
    // SAFETY: each cell is freed once, with its size.
    cells.into_iter().for_each(|cell| unsafe { slab.free(cell, MAX_CELL_BYTES) });
    assert_eq!((slab.live_bytes(), slab.spare.len()), (0, slab.pages.len()));
}
