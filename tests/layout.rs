//! The modules of a crate import each other in no cycle.
//!
//! A name counts for the module that defines it, whichever `lib.rs` or `mod.rs` re-exports it. A
//! folder is one module to those outside it, so two folders cannot import from each other either.
//! A module and its own descendants may: that is how a type has its methods in several files.
//! Tests do not count.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs;
use std::path::Path;

use syn::punctuated::Punctuated;
use syn::visit::{self, Visit};
use syn::{Attribute, Expr, ItemMod, ItemUse, Macro, Token, UseTree};

/// The segments of a path. A module's begin with `crate`.
type Segments = Vec<String>;
/// From each module to those that it imports, each with a path that shows it.
type Imports = BTreeMap<Segments, BTreeMap<Segments, String>>;

#[test]
fn no_crate_has_an_import_cycle() {
    let crates = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("crates")).unwrap();
    let mut cycles = Vec::new();
    for folder in crates.map(|entry| entry.unwrap().path()) {
        let name = folder.file_name().unwrap().to_str().unwrap();
        let found = Crate::read(&folder.join("src")).cycles();
        cycles.extend(found.iter().map(|cycle| format!("in crates/{name}:\n{cycle}")));
    }
    assert!(cycles.is_empty(), "modules import each other {}", cycles.join("and "));
}

#[test]
fn a_cycle_is_found_through_re_exports_folders_and_macros() {
    let cycles = |b: &str| {
        let source = tempfile::tempdir().unwrap();
        fs::create_dir(source.path().join("a")).unwrap();
        for (file, text) in [
            ("lib.rs", "mod a; mod b; pub use a::A;"),
            ("a/mod.rs", "mod one; mod two; pub use self::one::A;"),
            ("a/one.rs", "pub struct A;"),
            ("a/two.rs", "use super::{super::b::B, A};"),
            ("b.rs", b),
        ] {
            fs::write(source.path().join(file), text).unwrap();
        }
        Crate::read(source.path()).cycles()
    };
    let expected = "  crate::a::two imports crate::b\n  crate::b imports crate::a::one\n";
    assert_eq!(cycles("use crate::A as Renamed;"), [expected]);
    assert_eq!(cycles("fn f() { assert!(crate::A::IS_FINE); }"), [expected]);
    assert!(cycles("use other::A; #[cfg(test)] mod tests { use crate::A; }").is_empty());
}

#[derive(Default)]
struct Crate {
    modules: BTreeMap<Segments, Module>,
}

#[derive(Default)]
struct Module {
    /// What each name that a `use` brings in stands for.
    aliases: BTreeMap<String, Segments>,
    /// Every path that it writes.
    paths: BTreeSet<Segments>,
    children: Vec<ItemMod>,
}

impl Crate {
    fn read(source: &Path) -> Self {
        let mut this = Self::default();
        this.add(vec!["crate".into()], &parse(&source.join("lib.rs")), source);
        this
    }

    /// `folder` holds the files of the module's children.
    fn add(&mut self, name: Segments, items: &[syn::Item], folder: &Path) {
        let mut module = Module::default();
        items.iter().for_each(|item| module.visit_item(item));
        for child in module.children.drain(..) {
            let folder = folder.join(child.ident.to_string());
            let items = match (child.content, folder.with_extension("rs")) {
                (Some((_, items)), _) => items,
                (None, file) if file.exists() => parse(&file),
                (None, _) => parse(&folder.join("mod.rs")),
            };
            self.add([&name[..], &[child.ident.to_string()]].concat(), &items, &folder);
        }
        self.modules.insert(name, module);
    }

    /// The module that defines what `path` names in the module `at`. `None` for another crate's.
    fn resolve(&self, at: &[String], path: &[String]) -> Option<Segments> {
        let (first, rest) = path.split_first()?;
        let child = [at, &path[..1]].concat();
        let start = match first.as_str() {
            "crate" => at[..1].to_vec(),
            "super" => at[..at.len() - 1].to_vec(),
            "self" => at.to_vec(),
            _ if self.modules.contains_key(&child) => child,
            _ => {
                let alias = self.modules[at].aliases.get(first).filter(|to| to[0] != *first)?;
                return self.resolve(at, &[alias, rest].concat());
            }
        };
        let leads_on = |next: &String| {
            next == "super"
                || self.modules[&start].aliases.contains_key(next)
                || self.modules.contains_key(&[&start, &rest[..1]].concat())
        };
        if rest.first().is_some_and(leads_on) { self.resolve(&start, rest) } else { Some(start) }
    }

    /// An import counts between the two siblings at which the modules' paths part.
    fn imports(&self) -> Imports {
        let mut imports = Imports::new();
        for (from, module) in &self.modules {
            for to in module.paths.iter().filter_map(|path| self.resolve(from, path)) {
                if let Some(fork) = from.iter().zip(&to).position(|(a, b)| a != b) {
                    let shown = format!("  {} imports {}\n", from.join("::"), to.join("::"));
                    let imported = imports.entry(from[..=fork].to_vec()).or_default();
                    imported.entry(to[..=fork].to_vec()).or_insert(shown);
                }
            }
        }
        imports
    }

    /// The shortest cycle through each module, as text. Each is given once.
    fn cycles(&self) -> Vec<String> {
        let (imports, mut seen) = (self.imports(), BTreeSet::new());
        let cycles = imports.keys().filter_map(|module| shortest_cycle(&imports, module));
        let is_new = |cycle: &Vec<_>| seen.insert(cycle.iter().copied().collect::<BTreeSet<_>>());
        cycles.filter(is_new).map(|cycle| cycle.concat()).collect()
    }
}

fn shortest_cycle<'a>(imports: &'a Imports, start: &'a Segments) -> Option<Vec<&'a str>> {
    let mut queue = VecDeque::from([(start, Vec::new())]);
    let mut reached = BTreeSet::new();
    while let Some((module, way)) = queue.pop_front() {
        for (next, shown) in imports.get(module).into_iter().flatten() {
            let way = [&way[..], &[shown.as_str()]].concat();
            if next == start {
                return Some(way);
            }
            if reached.insert(next) {
                queue.push_back((next, way));
            }
        }
    }
    None
}

impl Module {
    fn add_use(&mut self, mut path: Segments, tree: &UseTree) {
        let (ident, alias) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.add_use(path, &step.tree);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.add_use(path.clone(), tree));
            }
            UseTree::Glob(_) => return self.paths.extend([path]),
            UseTree::Name(name) => (&name.ident, None),
            UseTree::Rename(name) => (&name.ident, Some(name.rename.to_string())),
        };
        path.extend((ident != "self").then(|| ident.to_string()));
        self.aliases.insert(alias.unwrap_or_else(|| path[path.len() - 1].clone()), path.clone());
        self.paths.insert(path);
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &ItemUse) {
        if !is_for_tests(&item.attrs) {
            self.add_use(Vec::new(), &item.tree);
        }
    }

    fn visit_item_mod(&mut self, item: &ItemMod) {
        self.children.extend((!is_for_tests(&item.attrs)).then(|| item.clone()));
    }

    /// `pub(in path)` imports nothing.
    fn visit_item_fn(&mut self, item: &syn::ItemFn) {
        if !is_for_tests(&item.attrs) {
            visit::visit_item_fn(self, item);
        }
    }

    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        // A lone name is a local one, or has come by a `use`.
        if path.segments.len() > 1 && path.leading_colon.is_none() {
            self.paths.insert(path.segments.iter().map(|step| step.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &Macro) {
        let arguments = call.parse_body_with(Punctuated::<Expr, Token![,]>::parse_terminated);
        arguments.iter().flatten().for_each(|argument| self.visit_expr(argument));
        visit::visit_macro(self, call);
    }
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    let mut conditions = attributes.iter().filter(|attribute| attribute.path().is_ident("cfg"));
    attributes.iter().any(|attribute| attribute.path().is_ident("test"))
        || conditions.any(|cfg| cfg.parse_args::<syn::Ident>().is_ok_and(|name| name == "test"))
}

fn parse(file: &Path) -> Vec<syn::Item> {
    let parsed = syn::parse_file(&fs::read_to_string(file).unwrap());
    parsed.unwrap_or_else(|error| panic!("{}: {error}", file.display())).items
}
