//! Putting a shader together from the files in `shaders/`.
//!
//! A file is WGSL with these additions, where each NAME is a setting that the caller supplies:
//!
//! | Text | Meaning |
//! | --- | --- |
//! | `$NAME` | The setting's value |
//! | `#import folder/file` | That file joins the shader, once |
//! | `#if NAME`, `#if !NAME`, `#if NAME == VALUE` | Lines up to `#elif`, `#else` or `#end` are kept if it holds |
//! | `#repeat NAME` | Lines up to `#end` are written that many times, with `$N` counting from `0u` |

macro_rules! files {
    ($($folder:literal: $($name:literal)*;)*) => {
        &[$($((
            concat!($folder, "/", $name),
            include_str!(concat!("../../shaders/", $folder, "/", $name, ".wgsl")),
        ),)*)*]
    };
}

const FILES: &[(&str, &str)] = files! {
    "library": "addressing" "arithmetic" "cast" "conversions" "dequantize_wide" "estimate" "fast" "floats" "format"
        "integer" "quantize" "random" "search" "wide" "words";
    "access": "held" "load" "map" "maxima" "output" "parameters" "reduce" "scales" "scheme" "state"
        "store" "tally" "tensor" "units";
    "kernels": "apply" "clear" "convert" "epilogue" "fused" "maxima" "pad" "partials" "prologue" "scaled"
        "scales" "table";
};

/// The file `entry`, followed by all that it imports. WGSL lets a name be used before it is declared.
pub(super) fn expand(entry: &'static str, setting: &dyn Fn(&str) -> String) -> String {
    let mut expansion = Expansion { setting, files: vec![entry], text: String::new() };
    let mut done = 0;
    while let Some(&name) = expansion.files.get(done) {
        let (_, text) =
            FILES.iter().find(|(known, _)| *known == name).expect("an import names a file");
        expansion.add(&text.lines().collect::<Vec<_>>(), 0);
        expansion.text.push('\n');
        done += 1;
    }
    expansion.text
}

struct Expansion<'a> {
    setting: &'a dyn Fn(&str) -> String,
    files: Vec<&'static str>,
    text: String,
}

impl Expansion<'_> {
    /// Adds `lines`, which are in repetition `nth` of a `#repeat` if they are in one.
    fn add(&mut self, mut lines: &[&'static str], nth: u32) {
        while let Some((line, rest)) = lines.split_first() {
            lines = rest;
            match line.split_once(' ') {
                Some(("#import", name)) if self.files.contains(&name) => {}
                Some(("#import", name)) => self.files.push(name),
                Some(("#repeat", name)) => {
                    let count = (self.setting)(name).trim_end_matches('u').parse();
                    let (body, _) = take_branch(&mut lines);
                    (0..count.expect("a count")).for_each(|nth| self.add(body, nth));
                }
                Some(("#if", _)) => {
                    let (mut directive, mut chosen) = (*line, None);
                    while directive != "#end" {
                        let (body, next) = take_branch(&mut lines);
                        let holds =
                            || directive.split_once(' ').is_none_or(|(_, test)| self.holds(test));
                        chosen = chosen.or_else(|| holds().then_some(body));
                        directive = next;
                    }
                    self.add(chosen.unwrap_or_default(), nth);
                }
                _ => self.add_line(line, nth),
            }
        }
    }

    fn holds(&self, test: &str) -> bool {
        match (test.split_once(" == "), test.strip_prefix('!')) {
            (Some((name, value)), _) => (self.setting)(name) == value,
            (_, Some(name)) => (self.setting)(name) == "false",
            _ => (self.setting)(test) == "true",
        }
    }

    fn add_line(&mut self, line: &str, nth: u32) {
        let mut parts = line.split('$');
        self.text.extend(parts.next());
        for part in parts {
            let end = part.find(|c: char| !c.is_ascii_uppercase() && c != '_');
            let (name, rest) = part.split_at(end.unwrap_or(part.len()));
            self.text += &if name == "N" { format!("{nth}u") } else { (self.setting)(name) };
            self.text += rest;
        }
        self.text.push('\n');
    }
}

/// Takes the lines up to the next `#elif`, `#else` or `#end` of this depth, and that directive.
fn take_branch<'a>(lines: &mut &'a [&'static str]) -> (&'a [&'static str], &'static str) {
    let mut depth = 0;
    let ends_branch = |line: &&str| {
        let word = line.split(' ').next().unwrap_or_default();
        let ends = depth == 0 && matches!(word, "#elif" | "#else" | "#end");
        depth += i32::from(matches!(word, "#if" | "#repeat")) - i32::from(word == "#end");
        ends
    };
    let end = lines.iter().position(ends_branch).expect("every #if and #repeat has its #end");
    let branch = (&lines[..end], lines[end]);
    *lines = &lines[end + 1..];
    branch
}
