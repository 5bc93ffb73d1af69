// Casts and round trips, with no branch on the data.

#import access/held
#import access/map
#import access/tally
#import library/estimate
#import library/integer

// One cast. A round trip has two.
struct Leg {
    source: NcFormat,
    how: NcCast,
    // The bits of a code, if a NaN keeps its payload. Otherwise none.
    payload_mask: vec2<u32>,
}

const THERE = $THERE;
const BACK = $BACK;

// These are the methods. `src/wgsl/settings.rs` names the cheapest that is exact for each leg.
fn by_adding(code: vec2<u32>, leg: Leg, random: u32) -> NcWideResult {
    return nc_widen(nc_convert_short(code.x, leg.source, leg.how));
}

fn by_shifting(code: vec2<u32>, leg: Leg, random: u32) -> NcWideResult {
    return nc_widen(nc_convert_narrow(code.x, leg.source, leg.how, random));
}

fn to_integer(code: vec2<u32>, leg: Leg, random: u32) -> NcWideResult {
    return nc_widen(nc_convert_to_integer(code.x, leg.source, leg.how, random));
}

#if NEEDS_WIDE
#import library/wide
fn in_two_words(code: vec2<u32>, leg: Leg, random: u32) -> NcWideResult {
    return nc_convert_any(code, leg.source, leg.how, random);
}
#end

fn with_payload(result: NcWideResult, code: vec2<u32>, leg: Leg) -> NcWideResult {
    if leg.payload_mask.x == 0u { return result; }
    let same = code & leg.payload_mask;
    return nc_keep_payload(result, vec2(nc_shl(same.x, leg.how.format.bits - leg.source.bits), same.y), leg.how);
}

fn compute_there(code: vec2<u32>, random: u32) -> NcWideResult {
    return with_payload($THERE_METHOD(code, THERE, random), code, THERE);
}

fn compute_back(code: vec2<u32>, random: u32) -> NcWideResult {
    return with_payload($BACK_METHOD(code, BACK, random), code, BACK);
}

// A cast needs to know nothing about its unit.
alias Context = u32;

fn map_element(code: vec2<u32>, random: u32, context: Context) -> Element {
#if TABULATED == compute_there
    let there = look_up(code);
#else
    let there = compute_there(code, random);
#end
#if !ROUND_TRIP
    return Element(there.code, there.lost, false);
#else
#if TABULATED == compute_back
    let back = look_up(there.code);
#else
    let back = compute_back(there.code, 0u);
#end
    // A failure gives code 0, which comes back as 0 from every format but e8m0.
    let failed = (THERE.how.format.specials == NC_SPECIALS_FNU) & (there.lost >= NC_UNDEFINED);
    return Element(select(back.code, vec2(0u), failed), nc_chain(there.lost, back.lost), false);
#end
}

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let group = open_window(id.x);
#repeat HELD_UNITS
    held[$N].words = load_unit(unit_of_turn(group, lane, $N));
#end
#if HAS_TABLE
#import kernels/table
    fill_table(lane);
#end
    clear_slots(lane);
    var lost = 0u;
    for (var turn = 0u; turn < HELD_UNITS; turn++) {
        let unit = unit_of_turn(group, lane, turn);
#if READS_ROWS
        // The dispatch is for the largest number of rows, so most of it may have nothing to do.
        if !unit.exists { break; }
#end
        let mapped = map_unit(unit, held[0].words, 0u);
        store_unit(unit, mapped.words);
        lost += nc_or_zero(mapped.lost, unit.exists);
        if HELD_UNITS == 1u { break; }
        move_up();
    }
    tally(lane, counts_of(lost), 0u);
}
