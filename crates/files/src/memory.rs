//! Allocation that fails with an error. Whatever grows with a file's size is allocated here,
//! because Rust's usual collections abort the process when the system refuses memory.

use std::fmt;

/// The system has refused memory.
#[derive(Debug)]
pub struct OutOfMemory;

impl fmt::Display for OutOfMemory {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("out of memory; split the input into several runs")
    }
}

impl std::error::Error for OutOfMemory {}

/// An empty vector with room for `capacity` items.
pub fn with_capacity<T>(capacity: usize) -> Result<Vec<T>, OutOfMemory> {
    let mut items = Vec::new();
    items.try_reserve_exact(capacity).or(Err(OutOfMemory))?;
    Ok(items)
}

/// Makes room for at least `additional` more items.
pub fn reserve<T>(items: &mut Vec<T>, additional: usize) -> Result<(), OutOfMemory> {
    items.try_reserve(additional).or(Err(OutOfMemory))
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
