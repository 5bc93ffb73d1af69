//! JSON that is edited and written again, with its keys in order and its numbers as they were spelled.
//!
//! serde_json does this only with features that would change it for the whole program. So the
//! brackets are followed here, and serde_json reads each key and scalar.

use std::fmt;

use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::json::{MAX_TREE, NON_FINITE, ONLY_STRING_KEYS};

/// The same limit as serde_json's, which keeps the stack small.
const MAX_DEPTH: usize = 128;

/// An object's members in their order, repeated keys included.
#[derive(Clone, Debug, Default)]
pub struct Members(pub Vec<(String, Node)>);

#[derive(Clone, Debug)]
pub enum Node {
    Object(Members),
    Array(Vec<Node>),
    /// The text of a string, a number or a word.
    Scalar(Box<str>),
}

/// Makes [`Members`], in the order written.
macro_rules! members {
    ({ $($key:literal: $value:expr),* $(,)? }) => {
        $crate::files::document::Members(vec![$(($key.to_owned(), $value.into())),*])
    };
}
pub(crate) use members;

impl Members {
    /// Reads an object whose text serde_json has already accepted.
    pub fn parse(text: &str) -> Result<Self, String> {
        Reader { rest: text, end: 0 }.value(0, true).and_then(Node::into_members)
    }

    /// Reads one member of such an object, and holds none of the others. It is empty if absent or null.
    pub fn parse_member(text: &str, wanted: &str) -> Result<Self, String> {
        let (mut reader, mut found) = (Reader { rest: text, end: 0 }, Self::default());
        if !reader.skip('{') {
            return Err("it is not in an object".to_owned());
        }
        while reader.has_item('}') {
            let keep = reader.key()? == wanted;
            reader.end = if keep { reader.rest.len().saturating_sub(MAX_TREE as usize) } else { 0 };
            match reader.value(1, keep)? {
                Node::Scalar(word) if &*word == "null" => {}
                node if keep => found = node.into_members()?,
                _ => {}
            }
        }
        Ok(found)
    }

    pub fn contains(&self, key: &str) -> bool {
        self.0.iter().any(|(other, _)| other == key)
    }

    /// Changes the member where it stands, or adds it at the end.
    pub fn set(&mut self, key: &str, value: impl Into<Node>) {
        let value = value.into();
        if !self.contains(key) {
            return self.0.push((key.to_owned(), value));
        }
        self.0.iter_mut().filter(|(other, _)| other == key).for_each(|old| old.1 = value.clone());
    }
}

impl Node {
    pub fn null() -> Self {
        ().into()
    }

    fn into_members(self) -> Result<Members, String> {
        let Self::Object(members) = self else { return Err("it is not an object".to_owned()) };
        Ok(members)
    }
}

impl From<Members> for Node {
    fn from(members: Members) -> Self {
        Self::Object(members)
    }
}

impl<T: Serialize> From<T> for Node {
    fn from(value: T) -> Self {
        let text = serde_json::to_string(&value).expect(ONLY_STRING_KEYS);
        Reader { rest: &text, end: 0 }.value(0, true).expect("serde_json wrote it")
    }
}

/// Prints an item a line, as Python does. The width is how far the node itself is indented.
impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (open, close, items): (_, _, Vec<_>) = match self {
            Self::Scalar(text) => return f.write_str(text),
            Self::Array(nodes) => ('[', ']', nodes.iter().map(|node| (None, node)).collect()),
            Self::Object(members) => {
                ('{', '}', members.0.iter().map(|(key, node)| (Some(key), node)).collect())
            }
        };
        let outer = f.width().unwrap_or(0);
        let inner = outer + 2;
        write!(f, "{open}")?;
        for (at, (key, node)) in items.iter().enumerate() {
            write!(f, "{}\n{:inner$}", if at == 0 { "" } else { "," }, "")?;
            if let Some(key) = key {
                write!(f, "{}: ", Self::from(key))?;
            }
            write!(f, "{node:inner$}")?;
        }
        if !items.is_empty() {
            write!(f, "\n{:outer$}", "")?;
        }
        write!(f, "{close}")
    }
}

struct Reader<'a> {
    rest: &'a str,
    /// The reading has gone too far once fewer bytes than this are left.
    end: usize,
}

impl<'a> Reader<'a> {
    fn skip(&mut self, mark: char) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(mark).map(|rest| self.rest = rest).is_some()
    }

    fn has_item(&mut self, close: char) -> bool {
        self.skip(',');
        !self.skip(close)
    }

    fn advance(&mut self, bytes: usize) -> &'a str {
        let text;
        (text, self.rest) = self.rest.split_at(bytes);
        text
    }

    /// The next value, and its text.
    fn token<T: DeserializeOwned>(&mut self) -> Result<(T, &'a str), String> {
        let mut stream = serde_json::Deserializer::from_str(self.rest).into_iter();
        let value = stream.next().ok_or("it ends early")?.map_err(|error| error.to_string())?;
        Ok((value, self.advance(stream.byte_offset())))
    }

    fn key(&mut self) -> Result<String, String> {
        let (key, _) = self.token()?;
        self.skip(':');
        Ok(key)
    }

    /// The next value. Unless it is to be kept, its objects and arrays come back empty.
    fn value(&mut self, depth: usize, keep: bool) -> Result<Node, String> {
        if depth > MAX_DEPTH {
            return Err(format!("it is nested deeper than the limit of {MAX_DEPTH}"));
        }
        let node = if self.skip('{') {
            let mut members = Vec::new();
            while self.has_item('}') {
                let member = (self.key()?, self.value(depth + 1, keep)?);
                members.extend(keep.then_some(member));
            }
            Node::Object(Members(members))
        } else if self.skip('[') {
            let mut nodes = Vec::new();
            while self.has_item(']') {
                nodes.extend(keep.then_some(self.value(depth + 1, keep)?));
            }
            Node::Array(nodes)
        } else if let Some(word) = NON_FINITE.iter().find(|word| self.rest.starts_with(**word)) {
            Node::Scalar(self.advance(word.len()).into())
        } else {
            Node::Scalar(self.token::<IgnoredAny>()?.1.into())
        };
        match self.rest.len() < self.end {
            true => Err(format!("it has more bytes than the limit of {MAX_TREE}")),
            false => Ok(node),
        }
    }
}
