//! From the bytes of a text file to a string.

use std::io::Read;

use anyhow::Result;
use encoding_rs::UTF_8;
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::memory;

/// Reads UTF-8, or the UTF-16 that a byte-order mark announces.
///
/// Invalid bytes become U+FFFD, so they matter only in a cell whose value is used.
pub fn decode(bytes: impl Read) -> Result<String> {
    let decoder = DecodeReaderBytesBuilder::new()
        .encoding(Some(UTF_8))
        .bom_override(true)
        .build(bytes);
    Ok(String::from_utf8(memory::read_all(decoder)?)?)
}

/// Whether `text` is free of the control characters that only binary files hold.
pub fn is_plain(text: &str) -> bool {
    !text.contains(|character| matches!(character, '\0'..='\x08' | '\x0e'..='\x19'))
}
