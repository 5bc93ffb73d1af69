// Taking each element of a unit through the kernel's own function.
//
// The kernel defines `Context`, and `map_element(code, random, context) -> Element`. Only this
// code is written out for each element, and compile time grows with the square of their number.

#import access/load
#import access/store

struct Element {
    code: vec2<u32>,
    // Flags such as NC_OVERFLOWED.
    lost: u32,
    // The code may be wrong, and the kernel must replace it.
    doubtful: bool,
}

struct Mapped {
    words: array<u32, OUTPUT_WORDS>,
    // The sum of the flags of the elements that are not in doubt.
    lost: u32,
    // One bit for each element that is.
    doubts: u32,
}

fn map_unit(unit: Unit, words: array<u32, INPUT_WORDS>, context: Context) -> Mapped {
    var mapped = Mapped();
#repeat UNIT
    {
        const WORD = $N * INPUT_BITS / 32u;
        let code = code_at(words[WORD], words[(WORD + 1u) % INPUT_WORDS], $N * INPUT_BITS);
#if IS_STOCHASTIC
        let element = map_element(code, random_at(unit, $N), context);
#else
        let element = map_element(code, 0u, context);
#end
        const BIT = $N * OUTPUT_BITS;
        mapped.words[BIT / 32u] |= nc_shl(element.code.x, BIT);
        mapped.words[(BIT / 32u + 1u) % OUTPUT_WORDS] |= spilled(element.code, BIT);
        let exists = !RAGGED || $N < unit.length;
        mapped.lost += nc_or_zero(element.lost, exists & !element.doubtful);
        mapped.doubts |= nc_or_zero(1u << $N, exists & element.doubtful);
    }
#end
    return mapped;
}
