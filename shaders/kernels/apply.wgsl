// Quantizes or dequantizes where the scales do not depend on this pass: they are stored, they
// follow from one amax, or an earlier pass measured the blocks.

#import access/held
#import access/tally
#import access/tensor
#import kernels/scaled

// What is loaded with a unit: its block's stored scale, or its block's amax.
fn load_scale_or_amax(unit: Unit) -> u32 {
#if READS_SCALES
#import access/scales
    return load_scale(unit.block);
#elif READS_BLOCK_MAXIMA
#import access/maxima
    return maxima[maximum_address(unit.block)];
#else
    return 0u;
#end
}

// A bound on the magnitudes in a unit.
fn bound_on(words: array<u32, INPUT_WORDS>, scale: u32) -> u32 {
    if INPUT.kind == NC_SIGNED { return nc_power_of_two(INPUT.emin) - 1u; }
    // Codes need a full search only for a small target, and to tell an MX block of zeros.
    if QUANTIZES || VALUES.emax < 100 || (SCHEME.scale_storage == NC_STORAGE_E8M0 && scale == 0u) { return unit_amax(words); }
    if INPUT.specials == NC_SPECIALS_NONE { return INPUT.largest_value; }
    if !nc_specials_carry(INPUT) { return unit_amax(words); }
    var carries = 0u;
#repeat INPUT_WORDS
    carries |= nc_special_carries(words[$N], INPUT);
#end
    return select(INPUT.largest_value, NC_F32_NAN, (carries & 0x80808080u) != 0u);
}

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let group = open_window(id.x);
#repeat HELD_UNITS
    let unit$N = unit_of_turn(group, lane, $N);
    held[$N] = Held(load_unit(unit$N), load_scale_or_amax(unit$N));
#end
    clear_slots(lane);
    let tensor = find_tensor(group, lane);
    let shared_scale = nc_block_scale(tensor.amax, SCHEME, tensor.scale);
    var lost = 0u;
    var amax = 0u;
    for (var turn = 0u; turn < HELD_UNITS; turn++) {
        let unit = unit_of_turn(group, lane, turn);
#if READS_ROWS
        // The dispatch is for the largest number of rows, so most of it may have nothing to do.
        if !unit.exists { break; }
#end
#if READS_SCALES
        let scale = held[0].scale;
#elif READS_BLOCK_MAXIMA
        let scale = nc_block_scale(held[0].scale, SCHEME, tensor.scale);
#else
        let scale = shared_scale;
#end
#if WRITES_SCALES
#import access/scales
        if unit.exists && unit.starts_block { store_scale(unit.block, scale); }
#end
        let bound = bound_on(held[0].words, scale);
        amax = max(amax, nc_or_zero(bound, unit.exists));
        lost += nc_or_zero(scale_unit(unit, held[0].words, context_for(scale, tensor.scale, bound)), unit.exists);
        if HELD_UNITS == 1u { break; }
        move_up();
    }
    tally(lane, counts_of(lost), amax);
}
