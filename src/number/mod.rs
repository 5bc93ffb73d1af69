//! Single numbers: exact values, codes and their fields, limits, and the scalar types.

mod byte;
mod code;
mod decimal;
mod limits;
mod scalar;
mod value;

pub use code::{Code, Fields};
pub use scalar::{
    F4E2M1, F6E2M3, F6E3M2, F8E3M4, F8E4M3, F8E4M3B11Fnuz, F8E4M3Fnuz, F8E4M3Ieee, F8E5M2,
    F8E5M2Fnuz, F8E8M0,
};
pub use value::Number;
