// The units that an invocation keeps in registers.
//
// An invocation loads all of them first, so that the loads overlap, and then takes a turn on each.
// A loop cannot index registers, so it always works on the first unit and then moves the others up.

#import access/load

const HELD_UNITS = $HELD_UNITS;

struct Held {
    words: array<u32, INPUT_WORDS>,
    // The apply kernel loads the block's scale or amax along with the unit.
    scale: u32,
}

var<private> held: array<Held, HELD_UNITS>;

fn move_up() {
#repeat HELD_UNITS
    held[$N] = held[min($N + 1u, HELD_UNITS - 1u)];
#end
}

// The unit of an invocation's turn. Neighbouring invocations take neighbouring units, so that each
// load and store instruction covers one stretch of memory.
fn unit_of_turn(group: u32, lane: u32, turn: u32) -> Unit {
    return unit_of_window((group * HELD_UNITS + turn) * WORKGROUP + lane);
}
