// Finds each block's scale and quantizes it, in one pass. A team of invocations shares a block,
// and each keeps up to two of its units in registers. TURNS is how many it has, 3 meaning more.

const TEAMS = WORKGROUP / TEAM;

var<workgroup> team_amax: array<atomic<u32>, TEAMS>;

// A block, in units.
struct Extent {
    first: u32,
    width: u32,
    units: u32,
}

fn extent_of(block: u32) -> Extent {
    let full_width = parameters.block_columns / UNIT;
    let window = parameters.elements / UNIT;
    if ARRANGEMENT == RUNS {
        let first = block * full_width;
        return Extent(first, full_width, min(full_width, window - first));
    }
    let columns = parameters.columns / UNIT;
    let down = block / parameters.blocks_across;
    let column = (block - down * parameters.blocks_across) * full_width;
    let row = down * parameters.block_rows;
    let width = min(full_width, columns - column);
    return Extent(row * columns + column, width, width * min(parameters.block_rows, window / columns - row));
}

// The block's unit `nth`, or its last if it has fewer: reading that again changes no maximum.
fn unit_of(extent: Extent, nth: u32) -> u32 {
    let held = min(nth, extent.units - 1u);
    if ARRANGEMENT == RUNS { return extent.first + held; }
    let row = held / extent.width;
    return extent.first + held + row * (parameters.columns / UNIT - extent.width);
}

// No unit here straddles blocks.
fn scale_at(index: u32) -> u32 {
    return 0u;
}

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    // Saying that a lone team is team 0 shows the compiler that its block is uniform.
    let team = nc_flag(lane / TEAM, TEAMS > 1u);
    let member = lane % TEAM;
    if TEAM > 1u {
        if member == 0u { atomicStore(&team_amax[team], 0u); }
        workgroupBarrier();
    }
    begin_tally(lane);
    let block = group.x * TEAMS + team;
    let exists = block < parameters.blocks;
    let extent = extent_of(min(block, parameters.blocks - 1u));

    var unit = unit_of(extent, member);
    var held = load_unit(unit);
    var next_unit = unit;
    var next = held;
    var amax = unit_amax(unit, held);
    if TURNS > 1u {
        next_unit = unit_of(extent, member + TEAM);
        next = load_unit(next_unit);
        amax = max(amax, unit_amax(next_unit, next));
    }
    if TURNS > 2u {
        for (var nth = member + 2u * TEAM; nth < extent.units; nth += TEAM) {
            amax = max(amax, unit_amax(unit, load_unit(unit_of(extent, nth))));
        }
    }
    if TEAM > 1u {
        atomicMax(&team_amax[team], amax);
        workgroupBarrier();
        amax = atomicLoad(&team_amax[team]);
    }
    // In place, a spare team may have read the last block after it was written.
    amax = nc_flag(amax, exists);

    let scale = nc_block_scale(amax, SCHEME, tensor_scale());
    var counts = vec4(0u);
    for (var nth = member; exists && nth < extent.units; nth += TEAM) {
        counts += scale_unit(unit, held, scale, amax, UNIT);
        if TURNS == 1u { break; }
        unit = next_unit;
        held = next;
        if TURNS > 2u && nth + 2u * TEAM < extent.units {
            next_unit = unit_of(extent, nth + 2u * TEAM);
            next = load_unit(next_unit);
        }
    }
    store_scale(group.x * TEAMS, lane, nc_flag(scale, exists));
    end_tally(lane, counts, amax);
}
