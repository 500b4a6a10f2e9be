//! Allocation that fails with an error. Whatever grows with a file's size is allocated here.
//!
//! Rust's usual collections abort the process when the system refuses memory. Linux may also grant
//! more than the machine or the process's cgroup has, and kill the process once it is used.

use std::io::Read;
use std::{fmt, fs};

use microtome_os::topology;

/// Smaller allocations are not worth a look at the system's limits.
const LARGE_BYTES: usize = 1 << 20;

/// There is not enough memory.
#[derive(Debug)]
pub struct OutOfMemory;

impl fmt::Display for OutOfMemory {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("out of memory; split the input into several runs")
    }
}

impl std::error::Error for OutOfMemory {}

/// Checks that the process can use `bytes` more than it does now.
pub fn check(bytes: usize) -> Result<(), OutOfMemory> {
    let fits = || resident_bytes().saturating_add(bytes as u64) <= topology::memory_bytes();
    (bytes < LARGE_BYTES || fits())
        .then_some(())
        .ok_or(OutOfMemory)
}

/// The memory that this process occupies, or 0 where `/proc` is not mounted.
fn resident_bytes() -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let field = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
    let kibibytes = field.and_then(|text| text.trim_end_matches("kB").trim().parse::<u64>().ok());
    kibibytes.unwrap_or(0) << 10
}

/// How many items to reserve in a full buffer of `length`, to add at least `additional`. It is
/// less than the usual doubling, which would refuse a file that needs only half of the memory.
fn growth<T>(length: usize, additional: usize) -> Result<usize, OutOfMemory> {
    let items = additional.max(length / 8);
    check(items.saturating_mul(size_of::<T>()))?;
    Ok(items)
}

/// Makes room for at least `additional` more items.
pub fn reserve<T>(items: &mut Vec<T>, additional: usize) -> Result<(), OutOfMemory> {
    if items.capacity() - items.len() < additional {
        let growth = growth::<T>(items.len(), additional)?;
        items.try_reserve_exact(growth).or(Err(OutOfMemory))?;
    }
    Ok(())
}

/// Makes room for at least `additional` more bytes of text.
pub fn reserve_text(text: &mut String, additional: usize) -> Result<(), OutOfMemory> {
    if text.capacity() - text.len() < additional {
        let growth = growth::<u8>(text.len(), additional)?;
        text.try_reserve_exact(growth).or(Err(OutOfMemory))?;
    }
    Ok(())
}

/// An empty vector with room for `capacity` items.
pub fn with_capacity<T>(capacity: usize) -> Result<Vec<T>, OutOfMemory> {
    let mut items = Vec::new();
    reserve(&mut items, capacity)?;
    Ok(items)
}

/// Like [`Vec::push`].
pub fn push<T>(items: &mut Vec<T>, item: T) -> Result<(), OutOfMemory> {
    reserve(items, 1)?;
    items.push(item);
    Ok(())
}

/// Like [`Iterator::collect`].
pub fn collect<T>(items: impl Iterator<Item = T>) -> Result<Vec<T>, OutOfMemory> {
    let mut collected = with_capacity(items.size_hint().0)?;
    for item in items {
        push(&mut collected, item)?;
    }
    Ok(collected)
}

/// Like [`slice::to_vec`].
pub fn copy(bytes: &[u8]) -> Result<Vec<u8>, OutOfMemory> {
    let mut copy = with_capacity(bytes.len())?;
    copy.extend_from_slice(bytes);
    Ok(copy)
}

/// Like [`Read::read_to_end`].
pub fn read_all(mut reader: impl Read) -> anyhow::Result<Vec<u8>> {
    const PIECE_BYTES: usize = 16 << 10;

    let mut bytes = Vec::new();
    loop {
        reserve(&mut bytes, PIECE_BYTES)?;
        let mut piece = reader.by_ref().take(PIECE_BYTES as u64);
        if piece.read_to_end(&mut bytes)? < PIECE_BYTES {
            bytes.shrink_to_fit();
            return Ok(bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_that_linux_would_grant_and_could_not_supply_is_refused() {
        let nearly_all = usize::try_from(topology::memory_bytes()).unwrap() - (64 << 10);

        assert!(with_capacity::<u8>(nearly_all).is_err());
        assert!(with_capacity::<u8>(2 * LARGE_BYTES).is_ok());
    }
}
