use std::collections::BTreeMap;

/// Named, typed values that travel with a message.
///
/// Its serde form is a JSON object. A type that JSON lacks is an object with one tag, such as
/// `{"$i32": 7}` or `{"$bytes": "AP8="}`.
///
/// ```
/// # use surehop_core::{HeaderValue, Headers};
/// let mut headers = Headers::default();
/// headers.insert("tenant", "acme");
/// headers.insert("shard", 7_u8);
/// assert_eq!(headers.get("tenant").and_then(HeaderValue::as_str), Some("acme"));
/// assert_eq!(headers.get("shard").and_then(HeaderValue::as_i64), Some(7));
/// headers.retain(|name| name.starts_with("x-"));
/// assert!(headers.is_empty());
/// ```
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Headers(BTreeMap<String, HeaderValue>);

/// Every type of value that RabbitMQ carries in a header.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum HeaderValue {
    /// No value.
    Null,
    /// True or false.
    Bool(bool),
    /// A signed 8-bit integer.
    I8(i8),
    /// An unsigned 8-bit integer.
    U8(u8),
    /// A signed 16-bit integer.
    I16(i16),
    /// An unsigned 16-bit integer.
    U16(u16),
    /// A signed 32-bit integer.
    I32(i32),
    /// An unsigned 32-bit integer.
    U32(u32),
    /// A signed 64-bit integer.
    I64(i64),
    /// A 32-bit float.
    F32(f32),
    /// A 64-bit float.
    F64(f64),
    /// `digits` divided by ten to the power of `scale`.
    Decimal {
        /// The number of decimal places.
        scale: u8,
        /// The digits, without the point.
        digits: u32,
    },
    /// Text.
    Text(String),
    /// An AMQP string that is not UTF-8, as some clients send.
    RawText(Vec<u8>),
    /// A byte array.
    Bytes(Vec<u8>),
    /// Seconds since the Unix epoch.
    Timestamp(u64),
    /// A list.
    Array(Vec<HeaderValue>),
    /// Nested headers.
    Table(Headers),
}

impl Headers {
    /// The value of a header.
    pub fn get(&self, name: &str) -> Option<&HeaderValue> {
        self.0.get(name)
    }

    /// The value of a header, if it is text.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.get(name)?.as_str()
    }

    /// The value of a header, if it is an integer of any width.
    pub fn integer(&self, name: &str) -> Option<i64> {
        self.get(name)?.as_i64()
    }

    /// Adds or replaces a header.
    pub fn insert(&mut self, name: impl Into<String>, value: impl Into<HeaderValue>) {
        self.0.insert(name.into(), value.into());
    }

    /// Takes a header out.
    pub fn remove(&mut self, name: &str) -> Option<HeaderValue> {
        self.0.remove(name)
    }

    /// Keeps only the headers whose names pass.
    pub fn retain(&mut self, mut keep: impl FnMut(&str) -> bool) {
        self.0.retain(|name, _| keep(name));
    }

    /// The headers in the order of their names.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &HeaderValue)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value))
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<N: Into<String>, V: Into<HeaderValue>> FromIterator<(N, V)> for Headers {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Self {
        Self(pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
    }
}

impl HeaderValue {
    /// The text, if it is text.
    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    /// The number, if it is an integer of any width.
    pub fn as_i64(&self) -> Option<i64> {
        match *self {
            Self::I8(n) => Some(n.into()),
            Self::U8(n) => Some(n.into()),
            Self::I16(n) => Some(n.into()),
            Self::U16(n) => Some(n.into()),
            Self::I32(n) => Some(n.into()),
            Self::U32(n) => Some(n.into()),
            Self::I64(n) => Some(n),
            _ => None,
        }
    }

    /// The whole part of a number, in whichever type another client sent it.
    #[doc(hidden)]
    pub fn whole_number(&self) -> Option<i64> {
        let of_text = |text: &str| text.trim().parse::<f64>().ok().filter(|n| n.is_finite());
        let number = match self {
            Self::F32(n) => f64::from(*n),
            Self::F64(n) => *n,
            Self::Decimal { scale, digits } => f64::from(*digits) / 10f64.powi((*scale).into()),
            Self::Text(text) => of_text(text)?,
            Self::Bytes(bytes) => of_text(str::from_utf8(bytes).ok()?)?,
            Self::Timestamp(n) => return Some(i64::try_from(*n).unwrap_or(i64::MAX)),
            integer => return integer.as_i64(),
        };
        Some(number as i64)
    }
}

macro_rules! header_value_from {
    ($($source:ty => $variant:ident),*) => {$(
        impl From<$source> for HeaderValue {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

header_value_from!(
    bool => Bool, i8 => I8, u8 => U8, i16 => I16, u16 => U16, i32 => I32, u32 => U32, i64 => I64,
    f32 => F32, f64 => F64, String => Text, &String => Text, &str => Text, Vec<u8> => Bytes,
    &[u8] => Bytes, Vec<HeaderValue> => Array, Headers => Table
);
