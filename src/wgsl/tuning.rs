//! Every value that was chosen for speed. No result depends on any of them.
//!
//! They follow measurements on an NVIDIA H100, which `docs/architecture.md` summarises.

/// The invocations in a workgroup, unless a team needs more or the device has fewer.
pub(super) const WORKGROUP: u32 = 256;
/// The workgroups that measure a whole tensor. The next pass reads one word for each of them.
pub(super) const PARTIAL_MAXIMA: u32 = 256;
/// The most elements in a dispatch. This keeps it well under any driver's watchdog.
pub(super) const WINDOW_ELEMENTS: u64 = 1 << 28;

/// The most elements in a shader's text. Compile time grows with their square.
const UNIT_ELEMENTS: u32 = 16;
/// One store instruction writes this much. With neighbours writing the next, it fills whole sectors.
pub(super) const ITEM_BITS: u32 = 128;
/// The most adjacent bits that an invocation loads. Twice as many run a quarter slower.
const ADJACENT_BITS: u32 = 512;
/// The most units, and the most bits of them, that an invocation keeps in registers.
const MOST_HELD_UNITS: u32 = 4;
const MOST_HELD_BITS: u32 = 1024;
/// A shorter unit spends more on finding its block than atomic stores cost a ragged one.
const SHORTEST_WHOLE_UNIT: u32 = 4;

/// A team of up to this many has just the members that its block needs. Larger ones are powers of two.
const SMALL_TEAM: u32 = 8;
/// A team grows past this only when its members hold all that they can.
const USUAL_TEAM: u32 = 128;
const LARGEST_TEAM: u32 = 512;
/// A block whose team would take more turns gets more invocations from two passes.
pub(super) const MOST_TURNS: u32 = 16;

/// When transposing, this many neighbours take units of one output row, and the next take the next
/// row. With one, stores fill half a sector and run at a third of the speed.
pub(super) const TRANSPOSED_NEIGHBOURS: u32 = 4;
/// A team that went down a longer column would use little of each sector that it loads.
pub(super) const TRANSPOSED_BLOCK_COLUMNS: u64 = 128;

/// The elements in a unit, for a kernel that reads and writes codes of these widths.
///
/// `grain` is the largest power of two that divides the rows and the blocks, which are `width` wide.
pub(super) fn unit(input_bits: u32, output_bits: Option<u32>, grain: u32, width: u64) -> u32 {
    let stored = output_bits.map_or(UNIT_ELEMENTS, |bits| (ITEM_BITS / bits).max(1));
    let best: u32 = 1 << UNIT_ELEMENTS.min(stored).min(ADJACENT_BITS / input_bits).ilog2();
    let fills_words = output_bits.is_none_or(|bits| (grain * bits).is_multiple_of(32));
    match grain >= SHORTEST_WHOLE_UNIT && fills_words {
        true => best.min(grain),
        false => (width.min(best.into()) as u32).next_power_of_two(),
    }
}

/// The most units of `unit_bits` that an invocation holds.
pub(super) fn held_units(unit_bits: u32) -> u32 {
    (MOST_HELD_BITS / unit_bits).clamp(1, MOST_HELD_UNITS)
}

/// The invocations that share a block of `units`, and the turns that each takes.
///
/// Where `stores_dominate`, a team has pairs of members, so that its stores fill whole sectors.
pub(super) fn team(
    units: u64,
    unit_bits: u32,
    stores_dominate: bool,
    largest_workgroup: u32,
) -> (u32, u32) {
    let largest = 1 << LARGEST_TEAM.min(largest_workgroup).ilog2();
    let units = units.min(1 << 30) as u32;
    let usual_turns = (ADJACENT_BITS / unit_bits).clamp(1, MOST_HELD_UNITS);
    let wanted = units.div_ceil(usual_turns);
    let team = if wanted > SMALL_TEAM {
        let least = units.div_ceil(held_units(unit_bits)).next_power_of_two().min(largest);
        let most = wanted.min(USUAL_TEAM).next_power_of_two().clamp(least, largest);
        // The smaller team is taken only if it leaves fewer members idle on the last turn.
        let idle = |team: u32| units.next_multiple_of(team) - units;
        if idle(least) < idle(most) { least } else { most }
    } else if stores_dominate && units > 1 {
        wanted.next_multiple_of(2)
    } else if units <= SMALL_TEAM && !units.is_multiple_of(usual_turns) {
        units
    } else {
        wanted
    };
    (team, units.div_ceil(team))
}
