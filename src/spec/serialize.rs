//! With the `serde` feature, an operation and each of its parts is stored as its text.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::cast::{Cast, Overflow, Rounding};
use super::format::Format;
use super::layout::{Layout, Orientation, ScaleLayout, View};
use super::operation::{Operation, Verb};
use super::scale::Scale;
use super::scheme::{Scaling, Scheme};
use super::shape::{Block, Shape};

macro_rules! as_text {
    ($($type:ty),*) => {$(
        impl Serialize for $type {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
            }
        }
    )*};
}

as_text!(Operation, Verb, Format, Shape);
as_text!(Cast, Rounding, Overflow);
as_text!(Scheme, Block, Scale, Scaling);
as_text!(Layout, View, ScaleLayout, Orientation);
