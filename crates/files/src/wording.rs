//! Parts of messages.

/// `text` in quotes, shortened if it is long.
pub fn excerpt(text: &str) -> String {
    const MAX_CHARACTERS: usize = 40;

    match text.char_indices().nth(MAX_CHARACTERS) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// `1 line`, `2 lines`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
