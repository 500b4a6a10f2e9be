//! Regular expressions as RE2 reads and matches them, which is what ONNX prescribes.

use std::ops::Range;

use microtome_onnx::{bail, quoted};
use regex_automata::meta::{Config, Regex};
use regex_automata::nfa::thompson::WhichCaptures;
use regex_automata::{Anchored, Input, MatchKind};

use crate::Result;

pub struct Pattern {
    /// Finds where the first match starts.
    first: Regex,
    /// Finds where the longest match from there ends.
    longest: Regex,
}

impl Pattern {
    pub fn new(source: &str) -> Result<Self> {
        let translated = translate(source);
        let build = |kind| {
            let config = Config::new()
                .match_kind(kind)
                .which_captures(WhichCaptures::Implicit);
            Regex::builder()
                .configure(config)
                .build(&translated)
                .or_else(|error| -> Result<_> {
                    let cause = error
                        .syntax_error()
                        .map_or_else(|| error.to_string(), ToString::to_string);
                    let cause = cause
                        .lines()
                        .last()
                        .unwrap_or_default()
                        .trim_start_matches("error: ");
                    bail!(
                        Unsupported,
                        "the regular expression {} is not supported: {cause}",
                        quoted(source)
                    )
                })
        };
        Ok(Self {
            first: build(MatchKind::LeftmostFirst)?,
            longest: build(MatchKind::All)?,
        })
    }

    fn longest_from(&self, text: &str, start: usize) -> Option<usize> {
        let input = Input::new(text).range(start..).anchored(Anchored::Yes);
        self.longest.search_half(&input).map(|end| end.offset())
    }

    /// The longest of the first matches at or after `from`.
    pub fn find(&self, text: &str, from: usize) -> Option<Range<usize>> {
        // The next token mostly starts at once or after one space, which saves a search.
        for start in (from..=text.len())
            .take(2)
            .filter(|&start| text.is_char_boundary(start))
        {
            if let Some(end) = self.longest_from(text, start) {
                return Some(start..end);
            }
        }
        let found = self.first.search(&Input::new(text).range(from..))?;
        Some(found.start()..self.longest_from(text, found.start())?)
    }

    pub fn matches_all_of(&self, text: &str) -> bool {
        self.longest_from(text, 0) == Some(text.len())
    }
}

/// The same expression in the syntax of `regex_automata`, in which `\w` and its like are not only
/// ASCII, and more signs have a meaning.
fn translate(source: &str) -> String {
    let (mut result, mut rest, mut is_in_class) = (String::new(), source, false);
    while let Some(sign) = rest.chars().next() {
        let (taken, written) = match (sign, is_in_class) {
            ('\\', _) if let Some(quote) = rest.strip_prefix("\\Q") => {
                let literal = quote.split("\\E").next().unwrap_or_default();
                result.extend(
                    literal
                        .chars()
                        .map(|sign| format!("\\x{{{:x}}}", u32::from(sign))),
                );
                (rest.len().min(literal.len() + 4), "")
            }
            ('\\', _) => escape(rest),
            ('[', false) => {
                is_in_class = true;
                let opening = ["[^]", "[]", "[^"]
                    .into_iter()
                    .find(|&it| rest.starts_with(it))
                    .unwrap_or("[");
                (opening.len(), opening)
            }
            ('[', true)
                if rest.starts_with("[:")
                    && let Some(end) = rest.find(":]") =>
            {
                (end + 2, &rest[..end + 2])
            }
            (']', true) => {
                is_in_class = false;
                (1, "]")
            }
            ('[', true) => (1, "\\["),
            ('&', true) => (1, "\\&"),
            ('~', true) => (1, "\\~"),
            ('-', true) if rest.starts_with("--") => (
                2,
                if result.ends_with(['[', '^']) {
                    "\\--"
                } else {
                    "-\\-"
                },
            ),
            ('{', false) if !is_repetition(rest) => (1, "\\{"),
            _ => (sign.len_utf8(), &rest[..sign.len_utf8()]),
        };
        result.push_str(written);
        rest = &rest[taken..];
    }
    result
}

/// The length of the escape that `text` starts with, and its translation.
fn escape(text: &str) -> (usize, &str) {
    let letter = text[1..].chars().next();
    let length = match letter {
        Some('p' | 'P' | 'x') if text[2..].starts_with('{') => {
            text.find('}').map_or(text.len(), |end| end + 1)
        }
        _ => 1 + letter.map_or(0, char::len_utf8),
    };
    let translation = match letter {
        Some('d') => "[0-9]",
        Some('D') => "[^0-9]",
        Some('s') => "[\\t\\n\\f\\r ]",
        Some('S') => "[^\\t\\n\\f\\r ]",
        Some('w') => "[0-9A-Za-z_]",
        Some('W') => "[^0-9A-Za-z_]",
        Some('b') => "(?-u:\\b)",
        Some('B') => "(?-u:\\B)",
        Some('<') => "<",
        Some('>') => ">",
        _ => &text[..length],
    };
    (length, translation)
}

/// Whether `text` starts with `{2}`, `{2,}` or `{2,5}`.
fn is_repetition(text: &str) -> bool {
    let counts = text[1..].trim_start_matches(|sign: char| sign.is_ascii_digit() || sign == ',');
    text[1..].starts_with(|sign: char| sign.is_ascii_digit()) && counts.starts_with('}')
}
