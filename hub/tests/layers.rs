//! Imports in `hub/src` go one way, as docs/architecture.md shows.

#![allow(clippy::unwrap_used, reason = "this is how a test fails")]

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use syn::{UseTree, visit::Visit};

/// Each folder, with those that it may import. Single files, such as `metrics`, import none and serve all.
const FOLDERS: [(&str, &[&str]); 11] = [
    ("cli", &["server", "certificates", "clusters", "dns", "hosts", "status", "webhooks", "store"]),
    (
        "server",
        &[
            "name_servers",
            "certificates",
            "clusters",
            "dns",
            "hosts",
            "status",
            "webhooks",
            "store",
            "limits",
        ],
    ),
    ("name_servers", &["dns", "hosts", "store", "limits"]),
    ("webhooks", &["hosts", "certificates", "store", "limits"]),
    ("dns", &["hosts", "store"]),
    ("hosts", &["certificates", "store"]),
    ("certificates", &["store"]),
    ("clusters", &["store", "limits"]),
    ("status", &["store"]),
    ("store", &[]),
    ("limits", &[]),
];
const FILES: [&str; 4] = ["aws", "flag", "metrics", "sealed"];

type Module = Vec<String>;

/// Collects the paths inside the crate that one file names.
struct Imports {
    module: Module,
    found: BTreeSet<Module>,
}

impl Imports {
    fn note(&mut self, path: &[String]) {
        let ups = path.iter().take_while(|part| *part == "super").count();
        self.found.insert(match path[0].as_str() {
            "crate" => path[1..].to_vec(),
            "self" => [&self.module, &path[1..]].concat(),
            "super" => [&self.module[..self.module.len() - ups], &path[ups..]].concat(),
            _ => return,
        });
    }

    fn note_tree(&mut self, prefix: &[String], tree: &UseTree) {
        let with = |name: &syn::Ident| [prefix, &[name.to_string()]].concat();
        match tree {
            UseTree::Path(path) => self.note_tree(&with(&path.ident), &path.tree),
            UseTree::Group(group) => group.items.iter().for_each(|tree| self.note_tree(prefix, tree)),
            UseTree::Name(name) => self.note(&with(&name.ident)),
            UseTree::Rename(name) => self.note(&with(&name.ident)),
            UseTree::Glob(_) => self.note(prefix),
        }
    }
}

impl Visit<'_> for Imports {
    fn visit_item_mod(&mut self, inner: &syn::ItemMod) {
        self.module.push(inner.ident.to_string());
        syn::visit::visit_item_mod(self, inner);
        self.module.pop();
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.note_tree(&[], &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.note(&path.segments.iter().map(|part| part.ident.to_string()).collect::<Vec<_>>());
        syn::visit::visit_path(self, path);
    }
}

fn read(directory: &Path, parent: &[String], sources: &mut BTreeMap<Module, String>) {
    for path in fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap();
        let module = if name == "mod" { parent.to_vec() } else { [parent, &[name.to_owned()]].concat() };
        if path.is_dir() && name != "bin" {
            read(&path, &module, sources);
        } else if path.extension().is_some_and(|extension| extension == "rs")
            && !["lib", "main"].contains(&name)
        {
            sources.insert(module, fs::read_to_string(&path).unwrap());
        }
    }
}

/// The other files that each file imports. A module and the files inside it are one unit, and may use each other.
fn graph(sources: &BTreeMap<Module, String>) -> BTreeMap<&Module, BTreeSet<&Module>> {
    let mut graph = BTreeMap::new();
    for (module, text) in sources {
        let mut imports = Imports { module: module.clone(), found: BTreeSet::new() };
        imports.visit_file(&syn::parse_file(text).unwrap());
        let files =
            imports.found.iter().filter_map(|path| sources.keys().rfind(|file| path.starts_with(file)));
        graph.insert(
            module,
            files.filter(|file| !file.starts_with(module) && !module.starts_with(file)).collect(),
        );
    }
    graph
}

fn faults(sources: &BTreeMap<Module, String>) -> Vec<String> {
    let (graph, mut faults) = (graph(sources), Vec::new());
    for (module, imports) in &graph {
        let (name, allowed) = (module.join("::"), FOLDERS.iter().find(|(folder, _)| *folder == module[0]));
        if allowed.is_none() && !FILES.contains(&&*name) {
            faults.push(format!("{name} is in no folder"));
        }
        for import in imports.iter().filter(|import| import[0] != module[0] && !FILES.contains(&&*import[0]))
        {
            if !allowed.is_some_and(|(_, allowed)| allowed.contains(&&*import[0])) {
                faults.push(format!("{name} may not import {}", import.join("::")));
            }
        }
        let (mut reached, mut next): (BTreeSet<&Module>, Vec<&Module>) =
            (BTreeSet::new(), imports.iter().copied().collect());
        while let Some(file) = next.pop() {
            if reached.insert(file) {
                next.extend(&graph[file]);
            }
        }
        if reached.contains(module) {
            faults.push(format!("{name} is in a circle of imports"));
        }
    }
    faults
}

#[test]
fn imports_go_down_the_layers_and_never_in_a_circle() {
    let mut sources = BTreeMap::new();
    read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &[], &mut sources);
    assert!(FOLDERS.iter().all(|(folder, _)| sources.contains_key(&vec![folder.to_string()])));
    assert_eq!(faults(&sources), [""; 0]);
}

#[test]
fn each_kind_of_fault_is_found() {
    let sources = [
        ("dns::a", "use super::{b::B, Parent};"),
        ("dns::b", "fn f() { crate::dns::a::f() }"),
        ("store::index", "use crate::{dns::b, metrics};"),
        ("utils", ""),
    ];
    let sources =
        sources.map(|(module, text)| (module.split("::").map(String::from).collect(), text.to_owned()));
    let expected = [
        "dns::a is in a circle of imports",
        "dns::b is in a circle of imports",
        "store::index may not import dns::b",
        "utils is in no folder",
    ];
    assert_eq!(faults(&sources.into()), expected);
}
