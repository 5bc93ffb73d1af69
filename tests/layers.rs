//! The source's layers are one-way, and no files depend on each other in a circle.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use syn::visit::{self, Visit};

/// A file's module, such as `["cpu", "scaled"]`.
type Module = Vec<String>;

/// The layers, the lowest first, as the table in the architecture page lists them.
fn layers() -> Vec<&'static str> {
    let rows = include_str!("../docs/architecture.md")
        .lines()
        .filter_map(|line| line.strip_prefix("| `src/"));
    rows.filter_map(|row| row.split('/').next()).collect()
}

fn read_modules(folder: &Path, parent: &Module, found: &mut BTreeMap<Module, String>) {
    for entry in std::fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let stem = path.file_stem().unwrap().to_str().unwrap().to_owned();
        let module = if stem == "mod" { parent.clone() } else { [&parent[..], &[stem]].concat() };
        if path.is_dir() {
            read_modules(&path, &module, found);
        } else if path.extension().unwrap() == "rs" {
            found.insert(module, std::fs::read_to_string(path).unwrap());
        }
    }
}

/// Every path that a file names, in an import or in its code, and how many inline modules enclose it.
#[derive(Default)]
struct Paths {
    found: Vec<(usize, Module)>,
    depth: usize,
    prefix: Module,
}

impl Visit<'_> for Paths {
    fn visit_item_mod(&mut self, module: &syn::ItemMod) {
        self.depth += 1;
        visit::visit_item_mod(self, module);
        self.depth -= 1;
    }

    fn visit_use_tree(&mut self, tree: &syn::UseTree) {
        let name = match tree {
            syn::UseTree::Path(path) => path.ident.to_string(),
            syn::UseTree::Name(name) => name.ident.to_string(),
            syn::UseTree::Rename(rename) => rename.ident.to_string(),
            syn::UseTree::Glob(_) => "*".to_owned(),
            syn::UseTree::Group(_) => return visit::visit_use_tree(self, tree),
        };
        self.prefix.push(name);
        match tree {
            syn::UseTree::Path(path) => self.visit_use_tree(&path.tree),
            _ => self.found.push((self.depth, self.prefix.clone())),
        }
        self.prefix.pop();
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.found.push((
                self.depth,
                path.segments.iter().map(|segment| segment.ident.to_string()).collect(),
            ));
        }
        visit::visit_path(self, path);
    }

    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}

/// The files that each file uses. The crate's root is the empty module.
fn dependencies(sources: &BTreeMap<Module, String>) -> BTreeMap<Module, BTreeSet<Module>> {
    let used_by = |module: &Module| {
        let mut paths = Paths::default();
        paths.visit_file(&syn::parse_file(&sources[module]).unwrap());
        let resolve = |(depth, path): (usize, Module)| {
            let mut at = [module.clone(), vec![String::new(); depth]].concat();
            for segment in path {
                match segment.as_str() {
                    "crate" => at.clear(),
                    "super" => drop(at.pop()),
                    "self" => {}
                    _ => at.push(segment),
                }
            }
            while !at.is_empty() && !sources.contains_key(&at) {
                at.pop();
            }
            at
        };
        paths.found.into_iter().map(resolve).filter(|used| used != module).collect()
    };
    sources.keys().map(|module| (module.clone(), used_by(module))).collect()
}

/// The files that are on a circle, or between two.
fn circles(mut graph: BTreeMap<Module, BTreeSet<Module>>) -> Vec<String> {
    loop {
        let left = graph.clone();
        graph.retain(|module, used| {
            used.iter().any(|other| left.contains_key(other))
                && left.values().any(|used| used.contains(module))
        });
        if graph.len() == left.len() {
            return graph.keys().map(|module| module.join("/")).collect();
        }
    }
}

fn library() -> BTreeMap<Module, String> {
    let mut sources = BTreeMap::new();
    read_modules(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &Vec::new(), &mut sources);
    // The command uses the crate as others do, and the root only gathers the public names.
    sources.retain(|module, _| !["cli", "main", "lib"].contains(&&*module[0]));
    sources
}

#[test]
fn each_file_is_in_a_layer_and_uses_none_above_it() {
    let height = |module: &Module| {
        layers().iter().position(|layer| module.first().is_some_and(|first| first == layer))
    };
    for (module, used) in dependencies(&library()) {
        assert!(height(&module).is_some(), "{module:?} is in no layer of docs/architecture.md");
        for other in used {
            assert!(
                !other.is_empty(),
                "{module:?} takes a name from the root, and not from its owner"
            );
            assert!(
                height(&other) <= height(&module),
                "{module:?} uses {other:?}, which is above it"
            );
        }
    }
}

#[test]
fn no_files_use_each_other_in_a_circle() {
    assert_eq!(circles(dependencies(&library())), [""; 0]);
}

#[test]
fn a_circle_is_found_however_it_is_written() {
    let files = [
        ("a", "use crate::b::{B};"),
        ("b", "fn f() { super::c::g() }"),
        ("c", "mod m { use super::super::a::A; }"),
        ("d", "use crate::a;"),
    ];
    let sources =
        files.into_iter().map(|(name, text)| (vec![name.to_owned()], text.to_owned())).collect();
    assert_eq!(circles(dependencies(&sources)), ["a", "b", "c"]);
}
