//! A function as its driver sees it, tested by a mock driver that writes raw registers and rings.

mod admin;
mod descriptors;
mod driver;
mod lists;
mod long_work;
mod mappings;
mod registers;
mod sharing;
