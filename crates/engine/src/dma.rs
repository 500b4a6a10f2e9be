//! One attachment's translation table, which is all that the engine may touch of tenant memory.

use std::sync::Arc;

use microtome_abi::vfio_user::MAX_MAPPINGS;
use microtome_abi::{Iova, to_usize};
use microtome_os::{SharedMemory, Window};

use crate::backend::Extent;
use crate::crew;

/// Mappings start and end on this boundary, so that no ring entry straddles two.
const PAGE: u64 = 4096;

/// What the device may do with a range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    /// It may take inputs from it.
    pub read: bool,
    /// It may put outputs in it.
    pub write: bool,
}

impl Access {
    /// Reading alone.
    pub const READ: Self = Self {
        read: true,
        write: false,
    };
    /// Writing alone.
    pub const WRITE: Self = Self {
        read: false,
        write: true,
    };
    /// Both.
    pub const READ_WRITE: Self = Self {
        read: true,
        write: true,
    };

    #[inline]
    fn allows(self, wanted: Self) -> bool {
        (self.read || !wanted.read) && (self.write || !wanted.write)
    }
}

/// A range of DMA addresses and the memory behind it.
#[derive(Clone, Debug)]
pub struct Mapping {
    /// The first address.
    pub address: Iova,
    /// Bytes in the range.
    pub length: usize,
    /// Stays mapped for as long as any engine thread can reach it.
    pub memory: Arc<SharedMemory>,
    /// Where in `memory` the range starts.
    pub offset: usize,
    /// What the device may do with it.
    pub access: Access,
}

impl Mapping {
    fn end(&self) -> Iova {
        self.address.offset(self.length)
    }

    #[inline]
    fn window_from(&self, address: Iova, access: Access) -> Option<Window<'_>> {
        let skip = to_usize(address.0.wrapping_sub(self.address.0));
        (skip < self.length && self.access.allows(access)).then(|| {
            self.memory
                .window()
                .part(self.offset + skip, self.length - skip)
        })
    }
}

/// Why a range was not mapped or unmapped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MapError {
    /// It is empty, not whole pages, or outside its memory or the address space.
    #[error("the range is not whole pages of its memory")]
    Invalid,
    /// It overlaps a mapping, or would cut one in two.
    #[error("the range overlaps part of another mapping")]
    Overlap,
    /// There are too many ranges or bytes already.
    #[error("the limit on memory mapped for DMA is reached, in bytes or at {MAX_MAPPINGS} ranges")]
    Full,
}

/// The mapping that the last translation used, which the next one probably uses too.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Hint(pub usize);

/// An address that is not mapped for the access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Unmapped(pub Iova);

/// Mappings in address order. A table never changes: a change makes a new one.
#[derive(Clone, Debug, Default)]
pub(crate) struct DmaTable(Arc<[Mapping]>);

impl DmaTable {
    pub(crate) fn with(&self, mapping: Mapping) -> Result<Self, MapError> {
        let in_memory = mapping.offset.checked_add(mapping.length);
        let edges = mapping.address.0 | mapping.end().0 | mapping.offset as u64;
        if mapping.length == 0
            || !edges.is_multiple_of(PAGE)
            || in_memory.is_none_or(|end| end > mapping.memory.window().size())
        {
            return Err(MapError::Invalid);
        }
        if self.0.len() == MAX_MAPPINGS {
            return Err(MapError::Full);
        }

        let (before, after) = self.0.split_at(self.first_ending_after(mapping.address));
        if after
            .first()
            .is_some_and(|next| next.address < mapping.end())
        {
            return Err(MapError::Overlap);
        }
        let (before, after) = (before.iter().cloned(), after.iter().cloned());
        Ok(Self(before.chain([mapping]).chain(after).collect()))
    }

    /// The table without the mappings that lie in the range, and how many bytes they held.
    pub(crate) fn without(&self, start: Iova, length: usize) -> Result<(Self, u64), MapError> {
        let end = start.offset(length);
        let (before, rest) = self.0.split_at(self.first_ending_after(start));
        let (removed, after) = rest.split_at(rest.partition_point(|next| next.address < end));
        if removed.first().is_some_and(|first| first.address < start)
            || removed.last().is_some_and(|last| last.end() > end)
        {
            return Err(MapError::Overlap);
        }

        let bytes = removed.iter().map(|mapping| mapping.length as u64).sum();
        Ok((Self(before.iter().chain(after).cloned().collect()), bytes))
    }

    fn first_ending_after(&self, address: Iova) -> usize {
        self.0.partition_point(|mapping| mapping.end() <= address)
    }

    /// A range, if it lies wholly in the hinted mapping. Nearly every access on the data path does.
    #[inline(always)]
    pub(crate) fn hit(
        &self,
        address: Iova,
        length: usize,
        access: Access,
        hint: Hint,
    ) -> Option<Window<'_>> {
        let window = self.0.get(hint.0)?.window_from(address, access)?;
        (length <= window.size()).then(|| window.part(0, length))
    }

    /// A range that lies in one mapping, as an aligned ring entry does.
    #[inline(always)]
    pub(crate) fn contiguous(
        &self,
        address: Iova,
        length: usize,
        access: Access,
        hint: &mut Hint,
    ) -> Option<Window<'_>> {
        self.hit(address, length, access, *hint).or_else(|| {
            let window = self.translate(address, access, hint).ok()?;
            (length <= window.size()).then(|| window.part(0, length))
        })
    }

    /// A range that lies in one mapping, for a back end's own DMA.
    pub(crate) fn extent(
        &self,
        address: Iova,
        length: usize,
        access: Access,
    ) -> Option<Extent<'_>> {
        let mut hint = Hint::default();
        self.contiguous(address, length, access, &mut hint)?;
        let mapping = &self.0[hint.0];
        Some(Extent {
            memory: &mapping.memory,
            offset: mapping.offset + to_usize(address.0 - mapping.address.0),
            length,
        })
    }

    /// The memory from `address` to the end of its mapping.
    #[inline(never)]
    fn translate(
        &self,
        address: Iova,
        access: Access,
        hint: &mut Hint,
    ) -> Result<Window<'_>, Unmapped> {
        let lookup = |index: usize| self.0.get(index)?.window_from(address, access);
        lookup(hint.0)
            .or_else(|| {
                hint.0 = self.first_ending_after(address);
                lookup(hint.0)
            })
            .ok_or(Unmapped(address))
    }

    /// Calls `visit` with each contiguous part of a range, and that part's offset in the range.
    #[inline]
    pub(crate) fn walk(
        &self,
        address: Iova,
        length: usize,
        access: Access,
        hint: &mut Hint,
        mut visit: impl FnMut(Window<'_>, usize),
    ) -> Result<(), Unmapped> {
        let mut done = 0;
        while done < length {
            let window = self.translate(address.offset(done), access, hint)?;
            let size = window.size().min(length - done);
            visit(window.part(0, size), done);
            done += size;
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn read(
        &self,
        address: Iova,
        target: &mut [u8],
        hint: &mut Hint,
    ) -> Result<(), Unmapped> {
        self.walk(
            address,
            target.len(),
            Access::READ,
            hint,
            |window, offset| {
                crew::read(window, &mut target[offset..][..window.size()]);
            },
        )
    }

    #[inline]
    pub(crate) fn write(
        &self,
        address: Iova,
        source: &[u8],
        hint: &mut Hint,
    ) -> Result<(), Unmapped> {
        self.walk(
            address,
            source.len(),
            Access::WRITE,
            hint,
            |window, offset| {
                crew::write(window, &source[offset..][..window.size()]);
            },
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pages(address: u64, count: usize, access: Access) -> Mapping {
        let length = count * 4096;
        let memory = Arc::new(SharedMemory::create("test", length).unwrap().0);
        Mapping {
            address: Iova(address),
            length,
            memory,
            offset: 0,
            access,
        }
    }

    fn table(mappings: impl IntoIterator<Item = Mapping>) -> DmaTable {
        let add = |table: DmaTable, mapping| table.with(mapping).unwrap();
        mappings.into_iter().fold(DmaTable::default(), add)
    }

    #[test]
    fn a_copy_crosses_adjacent_mappings_and_stops_at_a_gap() {
        let table = table([0x2000, 0x1000].map(|address| pages(address, 1, Access::READ_WRITE)));
        let hint = &mut Hint::default();
        table.write(Iova(0x1ffe), b"abcd", hint).unwrap();

        let mut seen = [0; 4];
        table.read(Iova(0x1ffe), &mut seen, hint).unwrap();
        assert_eq!(&seen, b"abcd");
        assert_eq!(
            table.read(Iova(0x2ffe), &mut seen, hint),
            Err(Unmapped(Iova(0x3000)))
        );
        assert_eq!(
            table.read(Iova(0xfff), &mut seen, hint),
            Err(Unmapped(Iova(0xfff)))
        );
    }

    #[test]
    fn a_read_only_mapping_is_never_written() {
        let table = table([pages(0x1000, 1, Access::READ)]);
        let refused = table.write(Iova(0x1000), b"a", &mut Hint::default());
        assert_eq!(refused, Err(Unmapped(Iova(0x1000))));
    }

    #[test]
    fn bad_ranges_are_refused() {
        let table = table([pages(0x2000, 2, Access::READ)]);
        let page = |address| pages(address, 1, Access::READ);
        let cases = [
            (page(0x3000), MapError::Overlap),
            (pages(0x1000, 4, Access::READ), MapError::Overlap),
            (page(0x8001), MapError::Invalid),
            (page(u64::MAX - 0xfff), MapError::Invalid),
            (
                Mapping {
                    offset: 4096,
                    ..page(0x8000)
                },
                MapError::Invalid,
            ),
            (
                Mapping {
                    length: 0,
                    ..page(0x8000)
                },
                MapError::Invalid,
            ),
        ];
        for (mapping, expected) in cases {
            assert_eq!(table.with(mapping).unwrap_err(), expected);
        }
    }

    #[test]
    fn a_table_holds_the_stated_number_of_ranges() {
        let first = pages(0, 1, Access::READ);
        let page = |number: usize| Mapping {
            address: Iova(number as u64 * PAGE),
            ..first.clone()
        };
        let all_but_one = DmaTable((1..MAX_MAPPINGS).map(page).collect());

        let full = all_but_one.with(page(0)).unwrap();
        assert_eq!(full.with(page(MAX_MAPPINGS)).unwrap_err(), MapError::Full);
    }

    #[test]
    fn unmapping_takes_whole_mappings_only() {
        let table = table([0x1000, 0x4000, 0x8000].map(|address| pages(address, 2, Access::READ)));
        assert_eq!(
            table.without(Iova(0x2000), 0x4000).unwrap_err(),
            MapError::Overlap
        );

        let (rest, bytes) = table.without(Iova(0), 0x7000).unwrap();
        assert_eq!(bytes, 0x4000);
        assert_eq!(
            rest.0.iter().map(|left| left.address.0).collect::<Vec<_>>(),
            [0x8000]
        );
    }
}
