//! Compiles Lua 5.1 from the source in the `lua-src` crate, with one change and one addition.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// Lua interns every string, by a hash of at most 32 of its bytes. Documents of one length that
/// differ only in between would all collide, and reading them would take quadratic time.
const SAMPLING_STEP: &str = "size_t step = (l>>5)+1;";
const FULL_STEP: &str = "size_t step = 1;";

/// Lua's interface can tell what a table holds only by a walk, which costs as much as a new table.
const IS_BARE_ARRAY: &str = "
int lua_isbarearray(lua_State *L, int index, int len) {
  const TValue *value = index2adr(L, index);
  return ttistable(value) && hvalue(value)->sizearray == len
    && hvalue(value)->node == dummynode && hvalue(value)->metatable == NULL;
}";

/// Without the libraries for files, packages and debugging.
const UNITS: &str = "lapi lcode ldebug ldo ldump lfunc lgc llex lmem lobject lopcodes lparser \
    lstate lstring ltable ltm lundump lvm lzio lauxlib lbaselib lmathlib loslib lstrlib ltablib";

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let sources = lua_sources();
    // It goes first, since Lua has a macro named `getline`.
    let mut whole = String::from("#include <stdio.h>\n");
    for unit in UNITS.split(' ') {
        whole += &fs::read_to_string(sources.join(unit).with_extension("c")).expect("Lua's source");
    }
    assert_eq!(whole.matches(SAMPLING_STEP).count(), 1, "Lua's string hash has changed");
    let file = Path::new(&env::var_os("OUT_DIR").expect("cargo sets it")).join("lua.c");
    fs::write(&file, whole.replace(SAMPLING_STEP, FULL_STEP) + IS_BARE_ARRAY)
        .expect("OUT_DIR is writable");

    // As one unit, so that the compiler inlines across Lua's files.
    let mut build = cc::Build::new();
    build.file(file).include(sources).define("luaall_c", None).define("LUA_USE_POSIX", None);
    if env::var_os("CARGO_CFG_DEBUG_ASSERTIONS").is_some() {
        build.define("LUA_USE_APICHECK", None);
    }
    build.opt_level(3).warnings(false).compile("lua");
}

/// The crate does not say where its files are, but cargo does.
fn lua_sources() -> PathBuf {
    let output = Command::new(env::var_os("CARGO").expect("cargo sets it"))
        .args(["metadata", "--format-version=1", "--filter-platform"])
        .arg(env::var_os("TARGET").expect("cargo sets it"))
        .output()
        .expect("cargo runs");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let metadata: serde_json::Value = serde_json::from_slice(&output.stdout).expect("it is JSON");
    let mut packages = metadata["packages"].as_array().into_iter().flatten();
    let manifest = packages.find(|package| package["name"] == "lua-src");
    let manifest = manifest.and_then(|package| package["manifest_path"].as_str());
    Path::new(manifest.expect("lua-src is a dependency")).with_file_name("lua-5.1.5")
}
