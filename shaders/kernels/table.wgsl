// A cast from at most 8 bits is cheaper to look up than to compute, so each workgroup first
// computes it for every code. The cast is one of the two functions of `kernels/convert`.

#import access/parameters
#import access/tally

const TABLE_SIZE = $TABLE_SIZE;

var<workgroup> table_codes: array<u32, TABLE_SIZE>;
var<workgroup> table_losses: array<u32, TABLE_SIZE>;

fn fill_table(lane: u32) {
    for (var code = lane; code < TABLE_SIZE; code += WORKGROUP) {
        let result = $TABULATED(vec2(code, 0u), 0u);
        table_codes[code] = result.code.x;
        if COUNTS { table_losses[code] = result.lost; }
        if TABLE_SIZE <= WORKGROUP { break; }
    }
    workgroupBarrier();
}

fn look_up(code: vec2<u32>) -> NcWideResult {
    let index = code.x % TABLE_SIZE;
    var lost = 0u;
    if COUNTS { lost = table_losses[index]; }
    return NcWideResult(vec2(table_codes[index], 0u), lost);
}
