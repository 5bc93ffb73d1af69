//! Single numbers, and the limits of formats.

mod limits;
