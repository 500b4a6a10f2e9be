//! Finds what separates a file's cells, and which of its lines are not records.

use super::number::{is_missing, is_number};

/// In order of precedence: beside any of the others, a comma is a decimal mark.
const SEPARATORS: [u8; 4] = *b";\t|,";

/// The separator that stands for any run of spaces and tabs.
pub const WHITE_SPACE: u8 = b' ';

/// How one file is written.
pub struct Dialect {
    pub separator: u8,
    /// Where values may be words, a value may start as a comment does, so there are none.
    has_comments: bool,
}

/// What a line is, if it starts outside quotes.
#[derive(Clone, Copy, PartialEq)]
pub enum LineKind<'a> {
    Blank,
    /// With the text after its mark.
    Comment(&'a str),
    /// Excel's `sep=;`, with the separator that it names.
    Separator(u8),
    /// The fence of a block that was copied from Markdown.
    Fence,
    Record,
}

impl Dialect {
    pub fn find(text: &str, has_words: bool) -> Self {
        let mut dialect = Self {
            separator: b',',
            has_comments: !has_words,
        };
        let lines = || text.split(['\r', '\n']).map(without_file_marks);

        let declared = lines().find_map(|line| match dialect.kind(line) {
            LineKind::Separator(separator) => Some(Some(separator)),
            LineKind::Record => Some(None),
            _ => None,
        });
        let records = lines().filter(|line| dialect.kind(line) == LineKind::Record);
        let fallback = if has_words { b',' } else { WHITE_SPACE };

        dialect.separator = (declared.flatten())
            .or_else(|| commonest_separator(records))
            .unwrap_or(fallback);
        dialect
    }

    pub fn kind<'a>(&self, line: &'a str) -> LineKind<'a> {
        if line.trim().is_empty() {
            LineKind::Blank
        } else if line.starts_with("```") {
            LineKind::Fence
        } else if let Some(text) = comment_text(line).filter(|_| self.has_comments) {
            LineKind::Comment(text)
        } else {
            declared_separator(line).map_or(LineKind::Record, LineKind::Separator)
        }
    }
}

/// Joining files leaves byte-order marks inside, and DOS ended a file with control-Z.
pub fn without_file_marks(line: &str) -> &str {
    line.trim_matches(['\u{feff}', '\x1a'])
}

fn comment_text(line: &str) -> Option<&str> {
    let line = line.trim_start();
    let text = ["#", "//", "%"]
        .iter()
        .find_map(|mark| line.strip_prefix(mark))?;

    // A spreadsheet's `#N/A` or `####` is a bad value, whose row must not vanish.
    let first_cell = line.split([',', ';', '\t', '|', ' ']).next()?;
    let is_banner = first_cell.bytes().all(|byte| byte == b'#')
        && !line[first_cell.len()..].starts_with([',', ';', '\t', '|']);
    (is_banner || !is_missing(first_cell)).then_some(text)
}

fn declared_separator(line: &str) -> Option<u8> {
    let (key, value) = line.trim_start_matches('"').split_at_checked(4)?;
    let separator = value.bytes().next().filter(u8::is_ascii)?;

    key.eq_ignore_ascii_case("sep=").then_some(separator)
}

/// The separator of most of the last lines, which are the least likely to be titles.
fn commonest_separator<'a>(lines: impl DoubleEndedIterator<Item = &'a str>) -> Option<u8> {
    const SAMPLE_LINES: usize = 25;

    let mut sample: Vec<_> = lines.rev().take(SAMPLE_LINES).collect();
    if sample.iter().any(|line| is_mostly_digits(line)) {
        sample.retain(|line| is_mostly_digits(line));
    }

    SEPARATORS.into_iter().find(|&separator| {
        let separated = sample.iter().filter(|line| separates(separator, line));
        2 * separated.count() >= sample.len()
    })
}

fn is_mostly_digits(line: &str) -> bool {
    let digits = line.chars().filter(char::is_ascii_digit);
    let letters = line.chars().filter(|character| character.is_alphabetic());
    digits.count() > letters.count()
}

fn separates(separator: u8, line: &str) -> bool {
    let unquoted = || line.trim_end().split('"').step_by(2);
    let words = || line.split_ascii_whitespace();

    match separator {
        b'\t' if unquoted().any(|part| part.contains(",\t")) => false,
        b',' if words().count() > 1 && words().all(is_spaced_number) => false,
        _ => unquoted().any(|part| part.contains(char::from(separator))),
    }
}

/// True of each word of `1,5 2,5`, and false of `,2` in `1 ,2`.
fn is_spaced_number(word: &str) -> bool {
    is_number(word) && !word.starts_with(',')
}
