//! The functions that go over a unit's words and elements, written out with no loop.
//!
//! The arrays have no `alias`: from two aliases of one type, naga writes HLSL that does not compile.

use super::constants::format_value;
use super::kernel::Kernel;
use crate::spec::Format;

const COMPONENTS: [&str; 4] = [".x", ".y", ".z", ".w"];

fn join(count: u32, separator: &str, item: impl FnMut(u32) -> String) -> String {
    (0..count).map(item).collect::<Vec<_>>().join(separator)
}

fn lines(count: u32, mut line: impl FnMut(u32) -> String) -> String {
    join(count, "", |nth| format!("    {}\n", line(nth)))
}

/// The type of an array item of `words` words.
pub(super) fn item_type(words: u32) -> String {
    if words == 1 { "u32".to_owned() } else { format!("vec{words}<u32>") }
}

/// The two words of element `nth`, from the array `words`.
fn extract(format: Format, nth: u32) -> [String; 2] {
    let bits = format.storage_bits();
    let (word, shift) = (nth * bits / 32, nth * bits % 32);
    let (this, next) = (format!("words[{word}]"), format!("words[{}]", word + 1));
    // The library ignores the bits above a code, so none is masked off.
    match (shift, shift + bits > 32) {
        (0, false) => [this, "0u".to_owned()],
        (0, true) => [this, next],
        (_, false) => [format!("{this} >> {shift}u"), "0u".to_owned()],
        (_, true) => {
            [format!("({this} >> {shift}u) | ({next} << {}u)", 32 - shift), "0u".to_owned()]
        }
    }
}

/// Output word `word`, from the lanes `e0`, `e1` and so on.
fn pack(kernel: &Kernel, word: u32) -> String {
    let bits = kernel.output.storage_bits() as i32;
    let code_bits = kernel.output.part().storage_bits() as i32;
    let parts = (0..kernel.unit as i32).filter_map(|nth| match nth * bits - 32 * word as i32 {
        0 => Some(format!("e{nth}.code.x")),
        shift @ 1..32 => Some(format!("(e{nth}.code.x << {shift}u)")),
        shift if shift > 0 || -shift >= code_bits => None,
        -32 => Some(format!("e{nth}.code.y")),
        shift => Some(format!("(e{nth}.code.x >> {}u)", -shift)),
    });
    // A word with no part is the imaginary half of a real number.
    parts.reduce(|all, part| format!("{all} | {part}")).unwrap_or_else(|| "0u".to_owned())
}

/// `load_unit` and `input_word`.
pub(super) fn loads(kernel: &Kernel) -> String {
    let (words, width) = (kernel.words(kernel.input), kernel.item_words(kernel.input));
    let (buffer, items) = (if kernel.in_place { "output" } else { "input" }, words / width);
    let loads = lines(items, |nth| {
        let mut item = format!("unit * {items}u + {nth}u");
        if kernel.ragged {
            item = format!("nc_flag({item}, word_exists({item}, INPUT_BITS))");
        }
        format!("let item{nth} = {buffer}[parameters.input_base + {item}];")
    });
    let component = |word: u32| if width == 1 { "" } else { COMPONENTS[(word % width) as usize] };
    let all = join(words, ", ", |word| format!("item{}{}", word / width, component(word)));
    let within = if width == 1 { String::new() } else { format!("[nth % {width}u]") };
    format!(
        "const INPUT_WORDS = {words}u;\n\n\
         fn load_unit(unit: u32) -> array<u32, INPUT_WORDS> {{\n{loads}    return array<u32, INPUT_WORDS>({all});\n}}\n\n\
         fn input_word(nth: u32) -> u32 {{\n    \
         return {buffer}[parameters.input_base + nth / {width}u]{within};\n}}\n"
    )
}

/// `store_unit`.
pub(super) fn stores(kernel: &Kernel) -> String {
    let (words, width) = (kernel.words(kernel.output), kernel.item_words(kernel.output));
    let items = words / width;
    let stores = lines(items, |nth| {
        let item = format!("unit * {items}u + {nth}u");
        let parts = join(width, ", ", |part| format!("words[{}]", nth * width + part));
        let store =
            format!("output[parameters.output_base + {item}] = {}({parts});", item_type(width));
        if kernel.ragged {
            format!("if word_exists({item}, OUTPUT_BITS) {{ {store} }}")
        } else {
            store
        }
    });
    format!(
        "const OUTPUT_WORDS = {words}u;\n\n\
         fn store_unit(unit: u32, words: array<u32, OUTPUT_WORDS>) {{\n{stores}}}\n"
    )
}

/// `map_unit`, which takes each element through `element`. Those in `forced` are doubted anyway.
pub(super) fn map(kernel: &Kernel) -> String {
    let mut hashes = String::new();
    if kernel.pairs_random_bits {
        hashes = "    let pair = nc_pair_of(tensor_index(unit * UNIT));\n".to_owned()
            + &lines(kernel.unit / 2, |nth| {
                format!("let hash{nth} = nc_random_pair(parameters.key, pair + vec2({nth}u, 0u));")
            });
    }
    let lanes = lines(kernel.unit, |nth| {
        let random = match (kernel.work.is_stochastic(), kernel.pairs_random_bits, nth % 2) {
            (false, ..) => "0u".to_owned(),
            (_, false, _) => format!("random_at(unit * UNIT + {nth}u)"),
            (_, _, 0) => format!("hash{} & 0xFFFFu", nth / 2),
            _ => format!("hash{} >> 16u", nth / 2),
        };
        let [low, high] = extract(kernel.input, nth);
        let lane = format!("element(vec2({low}, {high}), {random}, contexts, {nth}u)");
        match kernel.ragged {
            true => format!("let e{nth} = if_present({lane}, {nth}u < unit_length(unit));"),
            false => format!("let e{nth} = {lane};"),
        }
    });
    let gap = "\n        ";
    let bit = |nth: u32| format!("{:#X}u", 1u32 << nth);
    let mut doubts = "0u".to_owned();
    if kernel.scaled().is_some() {
        doubts = join(kernel.unit, &format!("{gap}| "), |n| {
            format!("nc_flag({}, e{n}.doubtful)", bit(n))
        });
    }
    let mut lost = "0u".to_owned();
    if kernel.counts {
        let sure = |nth| format!("nc_flag(e{nth}.lost, (doubts & {}) == 0u)", bit(nth));
        lost = join(kernel.unit, &format!("{gap}+ "), sure);
    }
    let packed = join(kernel.words(kernel.output), &format!(",{gap}"), |word| pack(kernel, word));
    format!(
        "struct Mapped {{\n    words: array<u32, OUTPUT_WORDS>,\n    lost: u32,\n    doubts: u32,\n}}\n\n\
         fn map_unit(unit: u32, words: array<u32, INPUT_WORDS>, contexts: Contexts, forced: u32) -> Mapped {{\n\
         {hashes}{lanes}    let doubts = forced | {doubts};\n    let lost = {lost};\n    \
         return Mapped(array<u32, OUTPUT_WORDS>({gap}{packed}), lost, doubts);\n}}\n"
    )
}

/// `unit_amax`: the largest magnitude in a unit, as an f32.
pub(super) fn amax(kernel: &Kernel) -> String {
    let raises = lines(kernel.unit, |nth| {
        let mut rank = format!("nc_element_rank({}, INPUT)", extract(kernel.input, nth)[0]);
        if kernel.ragged {
            rank = format!("nc_flag({rank}, {nth}u < unit_length(unit))");
        }
        format!("rank = max(rank, {rank});")
    });
    format!(
        "const INPUT = {};\n\nfn unit_amax(unit: u32, words: array<u32, INPUT_WORDS>) -> u32 {{\n    \
         var rank = 0u;\n{raises}    return nc_value(rank, INPUT);\n}}\n",
        format_value(kernel.input)
    )
}

/// `replace_code`, which writes one element into a unit's output.
pub(super) fn replace(kernel: &Kernel) -> String {
    let words = join(kernel.words(kernel.output), ",\n        ", |nth| {
        format!("replace_in(words[{nth}], {nth}u, position, code)")
    });
    format!(
        "fn replace_code(words: array<u32, OUTPUT_WORDS>, position: u32, code: vec2<u32>) -> array<u32, OUTPUT_WORDS> {{\n    \
         return array<u32, OUTPUT_WORDS>(\n        {words});\n}}\n"
    )
}
