//! The source's modules use each other one way.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// A module may use only those before it.
const LAYERS: [(&str, &[&str]); 2] = [
    ("engine", &["data", "state", "keyspace", "exec", "script", "commands", "order"]),
    (
        "server",
        &[
            "settings",
            "acl",
            "observe",
            "net",
            "persistence",
            "replication",
            "cluster",
            "runtime",
            "admin",
            "process",
        ],
    ),
];

type Module = Vec<String>;

fn entries(folder: &Path) -> Vec<PathBuf> {
    folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// The code of each module under a folder, without comments and tests.
fn read_modules(folder: &Path, parent: &[String], modules: &mut BTreeMap<Module, String>) {
    for path in entries(folder) {
        let name = path.file_stem().unwrap().to_str().unwrap();
        let module = [parent, &[name.into()]].concat();
        if path.is_dir() {
            read_modules(&path, &module, modules);
        } else if path.extension().is_some_and(|it| it == "rs")
            && !["lib", "main", "tests"].contains(&name)
        {
            let text = std::fs::read_to_string(&path).unwrap();
            let lines = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
            modules.insert(module, lines.map(|line| line.split("//").next().unwrap()).collect());
        }
    }
}

/// The paths that start at `code`, as in `a::{b, c::d}`, and the rest of it.
fn paths<'a>(mut code: &'a str, mut prefix: Module, found: &mut Vec<Module>) -> &'a str {
    loop {
        code = code.trim_start();
        if code.starts_with('{') {
            while code.starts_with(['{', ',']) {
                code = paths(&code[1..], prefix.clone(), found)
                    .trim_start_matches(|c| !",}".contains(c));
            }
            return code.get(1..).unwrap_or_default();
        }
        let (word, rest) =
            code.split_at(code.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(0));
        match word {
            "crate" => prefix.clear(),
            "super" => drop(prefix.pop()),
            _ => prefix.push(word.into()),
        }
        match rest.strip_prefix("::") {
            Some(rest) => code = rest,
            None => {
                found.push(prefix);
                return rest;
            }
        }
    }
}

/// Each pair of sibling modules of which the first uses the second.
fn uses(modules: &BTreeMap<Module, String>) -> BTreeSet<(Module, Module)> {
    let mut pairs = BTreeSet::new();
    for (module, code) in modules {
        let mut found = Vec::new();
        for (at, _) in code.match_indices("crate::").chain(code.match_indices("super::")) {
            if !code[..at].ends_with("::") {
                paths(&code[at..], module.clone(), &mut found);
            }
        }
        for path in found {
            let depth =
                1 + module.iter().zip(&path).take_while(|(own, other)| own == other).count();
            if let (Some(user), Some(used)) = (module.get(..depth), path.get(..depth))
                && modules.contains_key(used)
            {
                pairs.insert((user.to_vec(), used.to_vec()));
            }
        }
    }
    pairs
}

/// The pairs that are left when modules that use nothing, or that nothing uses, have been taken away.
fn circles(mut pairs: BTreeSet<(Module, Module)>) -> BTreeSet<(Module, Module)> {
    let (users, used): (BTreeSet<_>, BTreeSet<_>) = pairs.iter().cloned().unzip();
    let before = pairs.len();
    pairs.retain(|(from, to)| used.contains(from) && users.contains(to));
    if pairs.len() == before { pairs } else { circles(pairs) }
}

#[test]
fn modules_use_only_the_layers_before_them_and_form_no_circle() {
    for folder in entries(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../../crates")) {
        let mut modules = BTreeMap::new();
        read_modules(&folder.join("src"), &[], &mut modules);
        let pairs = uses(&modules);
        if let Some((_, layers)) = LAYERS.iter().find(|(name, _)| folder.ends_with(name)) {
            let rank = |module: &Module| layers.iter().position(|layer| *layer == module[0]);
            assert_eq!(
                modules.keys().find(|module| rank(module).is_none()),
                None,
                "is in no layer"
            );
            assert_eq!(pairs.iter().find(|(user, used)| rank(user) < rank(used)), None);
        }
        assert_eq!(circles(pairs), BTreeSet::new(), "in {}", folder.display());
    }
}

#[test]
fn a_circle_among_the_files_of_a_folder_is_found() {
    let files =
        [("a/x", "use super::{y::Y, z};"), ("a/y", "fn f() { crate::a::x::g(); }"), ("a/z", "")];
    let modules =
        files.map(|(path, code)| (path.split('/').map(String::from).collect(), code.into()));
    let pairs = uses(&modules.into());
    assert_eq!((pairs.len(), circles(pairs.clone()).len()), (3, 2));
}
