//! The uniform that a dispatch is given.

use bytemuck::{Pod, Zeroable};

/// `Parameters` in `shaders/access/parameters.wgsl`, which explains each field.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Parameters {
    pub key: [u32; 2],
    pub first_index: [u32; 2],
    pub units_per_row: [u32; 4],
    pub units_per_block_row: [u32; 4],
    pub block_rows: [u32; 4],
    pub blocks_across: [u32; 4],
    pub rows: [u32; 4],
    pub input: [u32; 2],
    pub output: [u32; 2],
    pub scales: [u32; 2],
    pub scales_shape: [u32; 2],
    pub rows_in_slices: [u32; 2],
    pub columns: u32,
    pub block_columns: u32,
    pub first_in_row: u32,
    pub first_row: u32,
    pub count: u32,
    pub elements: u32,
    pub padding_bits: u32,
    pub first_scale_row: u32,
    pub maxima_base: u32,
    pub partials: u32,
    pub amax: u32,
    pub state_index: u32,
    /// WGSL rounds the size up to 16 bytes.
    pub padding: [u32; 2],
}

/// What the shaders' `divide` needs for numbers under 2^31: the divisor, a multiplier and a shift.
pub(super) fn for_dividing_by(divisor: u64) -> [u32; 4] {
    let divisor = divisor.clamp(1, 1 << 31);
    let shift = divisor.ilog2();
    // Rounded up, the reciprocal errs by less than 1 / divisor in any quotient.
    let multiplier = if divisor.is_power_of_two() { 0 } else { (1 << (32 + shift)) / divisor + 1 };
    [divisor as u32, multiplier as u32, shift, 0]
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_multiplier_divides_exactly_up_to_2_to_the_31() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..100_000 {
            let divisor = (random.u64(..1 << 31) >> random.u32(..31)).max(1);
            let [_, multiplier, shift, _] = super::for_dividing_by(divisor).map(u64::from);
            let last_multiple = ((1 << 31) - 1) / divisor * divisor;
            for number in [last_multiple - 1, last_multiple, (1 << 31) - 1] {
                let scaled = if multiplier == 0 { number } else { (number * multiplier) >> 32 };
                assert_eq!(scaled >> shift, number / divisor);
            }
        }
    }
}
