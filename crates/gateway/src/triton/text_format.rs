//! The text format of Protocol Buffers, read without a schema.

use crate::failure::{Failure, Kind, Result, fail, quoted};

const MAX_DEPTH: usize = 32;

/// The fields that nobody has taken yet. A list is as many fields of one name.
#[derive(Default)]
pub struct Message(Vec<(String, Value)>);

enum Value {
    /// A string, a number or a word.
    Text(String),
    Message(Message),
}

impl Message {
    pub fn parse(text: &str) -> Result<Self> {
        Parser { text, rest: text }.message(None, 0)
    }

    fn take(&mut self, name: &str) -> impl Iterator<Item = Value> {
        let fields = self.0.extract_if(.., move |(own, _)| own == name);
        fields.map(|(_, value)| value)
    }

    pub fn ignore(&mut self, name: &str) {
        self.take(name).for_each(drop);
    }

    pub fn texts(&mut self, name: &str) -> Result<Vec<String>> {
        let text = |value| match value {
            Value::Text(text) => Ok(text),
            Value::Message(_) => fail!(Unloadable, "{name} takes a plain value, with no braces"),
        };
        self.take(name).map(text).collect()
    }

    /// An empty string is the same as none.
    pub fn text(&mut self, name: &str) -> Result<Option<String>> {
        Ok(self.texts(name)?.pop().filter(|text| !text.is_empty()))
    }

    pub fn messages(&mut self, name: &str) -> Result<Vec<Self>> {
        let message = |value| match value {
            Value::Message(message) => Ok(message),
            Value::Text(_) => fail!(Unloadable, "{name} takes settings in braces"),
        };
        self.take(name).map(message).collect()
    }

    pub fn first_unread(&self) -> Option<&str> {
        self.0.first().map(|(name, _)| &name[..])
    }
}

struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
}

impl Parser<'_> {
    /// Reads up to `end`, which is `None` for the end of the file.
    fn message(&mut self, end: Option<char>, depth: usize) -> Result<Message> {
        if depth > MAX_DEPTH {
            return Err(self.expected("fewer braces within each other"));
        }
        let mut fields = Vec::new();
        while self.peek() != end {
            let name = self.word("the name of a setting")?;
            self.eat(':');
            if self.eat('[') {
                while !self.eat(']') {
                    fields.push((name.clone(), self.value(depth)?));
                    if !self.eat(',') && self.peek() != Some(']') {
                        return Err(self.expected("a comma or ]"));
                    }
                }
            } else {
                fields.push((name, self.value(depth)?));
            }
            let _ = self.eat(',') || self.eat(';');
        }
        self.next();
        Ok(Message(fields))
    }

    fn value(&mut self, depth: usize) -> Result<Value> {
        for (start, end) in [('{', '}'), ('<', '>')] {
            if self.eat(start) {
                return self.message(Some(end), depth + 1).map(Value::Message);
            }
        }
        if !matches!(self.peek(), Some('"' | '\'')) {
            return self.word("a value").map(Value::Text);
        }
        // Strings that follow each other are one.
        let mut bytes = Vec::new();
        while let Some(quote @ ('"' | '\'')) = self.peek() {
            self.next();
            self.string(quote, &mut bytes)?;
        }
        Ok(Value::Text(String::from_utf8_lossy(&bytes).into_owned()))
    }

    fn string(&mut self, quote: char, bytes: &mut Vec<u8>) -> Result<()> {
        loop {
            let character = match self.next() {
                None | Some('\n') => return Err(self.expected("the end of a string")),
                Some(character) if character == quote => return Ok(()),
                Some('\\') if let Some(byte) = self.escaped_byte() => {
                    bytes.push(byte);
                    continue;
                }
                Some('\\') => match self.next() {
                    Some('n') => '\n',
                    Some('r') => '\r',
                    Some('t') => '\t',
                    Some(character @ ('\\' | '"' | '\'' | '?')) => character,
                    _ => return Err(self.expected("a known escape")),
                },
                Some(character) => character,
            };
            bytes.extend(character.encode_utf8(&mut [0; 4]).bytes());
        }
    }

    /// The byte that an octal or hexadecimal escape stands for.
    fn escaped_byte(&mut self) -> Option<u8> {
        let (digits, radix, most) = match self.rest.strip_prefix('x') {
            Some(digits) => (digits, 16, 2),
            None => (self.rest, 8, 3),
        };
        let count = (digits
            .chars()
            .take(most)
            .take_while(|it| it.is_digit(radix)))
        .count();
        let byte = u8::from_str_radix(&digits[..count], radix).ok()?;
        self.rest = &digits[count..];
        Some(byte)
    }

    fn word(&mut self, what: &str) -> Result<String> {
        self.peek();
        let is_in_word = |it: char| it.is_ascii_alphanumeric() || "_.+-".contains(it);
        let rest = self.rest.trim_start_matches(is_in_word);
        let word = &self.rest[..self.rest.len() - rest.len()];
        if word.is_empty() {
            return Err(self.expected(what));
        }
        self.rest = rest;
        Ok(word.to_owned())
    }

    /// The next character after any spaces and comments.
    fn peek(&mut self) -> Option<char> {
        self.rest = self.rest.trim_start();
        while let Some(comment) = self.rest.strip_prefix('#') {
            let after = comment.split_once('\n').map_or("", |(_, after)| after);
            self.rest = after.trim_start();
        }
        self.rest.chars().next()
    }

    fn next(&mut self) -> Option<char> {
        let character = self.rest.chars().next()?;
        self.rest = &self.rest[character.len_utf8()..];
        Some(character)
    }

    fn eat(&mut self, character: char) -> bool {
        self.peek() == Some(character) && self.next().is_some()
    }

    fn expected(&self, what: &str) -> Failure {
        let line = self.text[..self.text.len() - self.rest.len()]
            .matches('\n')
            .count()
            + 1;
        let found = (self.rest.lines().next()).map_or("the end of the file".to_owned(), quoted);
        Kind::Unloadable.because(format_args!(
            "line {line}: expected {what}, and found {found}"
        ))
    }
}
