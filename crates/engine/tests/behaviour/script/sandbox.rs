use super::{check_scripts, eval};
use crate::cli::Cli;

#[test]
fn nothing_leads_to_files_processes_or_environments() {
    let mut cli = Cli::new();
    for name in [
        "io", "require", "package", "debug", "dofile", "loadfile", "print", "getfenv", "setfenv",
        "newproxy",
    ] {
        assert_eq!(
            eval(&mut cli, &format!("return {name}")),
            format!(
                "(error) ERR user_script:1: Script attempted to access nonexistent global variable '{name}'"
            )
        );
    }
    check_scripts(
        &mut cli,
        r#"local names = {} for name in pairs(os) do names[#names + 1] = name end return names => ["clock"]"#,
    );
}

#[test]
fn what_a_script_does_to_its_keys_and_arguments_ends_with_it() {
    let mut cli = Cli::new();
    let look = r#"EVAL "local seen = {} for _, t in ipairs{KEYS, ARGV} do
        for k, v in pairs(t) do seen[#seen + 1] = k .. '=' .. v end
        seen[#seen + 1] = tostring(getmetatable(t)) end return table.concat(seen, ' ')" 1 k x y"#;
    for change in [
        "return",
        "KEYS[1] = nil ARGV[1] = nil",
        "KEYS[2] = 'more' table.insert(ARGV, 'more')",
        "KEYS.name = 1 ARGV[100] = 1",
        "setmetatable(KEYS, {}) setmetatable(ARGV, {})",
    ] {
        for inputs in ["1 a b c", "0", "2 a b c d e"] {
            assert_eq!(cli.call(format!(r#"EVAL "{change}" {inputs}"#)), "(nil)");
            assert_eq!(cli.call(look.replace('\n', " ")), r#""1=k nil 1=x 2=y nil""#, "{change}");
        }
    }
}

#[test]
fn a_script_cannot_change_what_the_next_one_sees() {
    let mut cli = Cli::new();
    for attempt in [
        "x = 1",
        "redis = nil",
        "_G.string.len = nil",
        "cjson.null = 1",
        "rawset(_G, 'x', 1)",
        "rawget(_G, 'math').pi = 3",
        "for _, v in pairs(_G) do if v == table then v.x = 1 end end",
        "setmetatable(_G, nil)",
        "table.insert(redis, 1)",
        "getmetatable(_G).__index = {}",
        "getmetatable('').__index = {}",
        "getmetatable('').__index.len = nil",
        "loadstring('x = 1')()",
        "coroutine.wrap(function() x = 1 end)()",
    ] {
        assert!(
            eval(&mut cli, attempt).ends_with("Attempt to modify a readonly table"),
            "{attempt}"
        );
    }
    check_scripts(
        &mut cli,
        r#"
        select(2, pairs(string)).len = nil KEYS.x = 1 => (nil)
        return {('abc'):len(), type(KEYS.x), type(rawget(_G, 'x'))} => [(integer) 3, "nil", "nil"]
        local t = setmetatable({}, {__index = string}) rawset(t, 1, 5) table.insert(t, 6) return t => [(integer) 5, (integer) 6]
        "#,
    );
}

#[test]
fn only_source_is_compiled_and_nothing_runs_during_a_parse() {
    check_scripts(
        &mut Cli::new(),
        r#"
        return select(2, loadstring(string.dump(function() end), '=f')) => "f:1: unexpected symbol near \'char(27)\'"
        local code = string.dump(function() end) return select(2, load(function() local c = code code = nil return c end)) => "(load):1: unexpected symbol near \'char(27)\'"
        local n = 0 return load(function() n = n + 1 collectgarbage() return ({'return ', 4, 2})[n] end)() => (integer) 42
        local n = 0 load(function() n = n + 1 return ({'+ +', 'a'})[n] end) return n => (integer) 3
        "#,
    );
}

#[test]
fn sizes_and_depths_are_limited() {
    let mut cli = Cli::new();
    check_scripts(
        &mut cli,
        r#"
        return unpack({}, -2^31, 2^31 - 1) => (error) ERR user_script:1: too many results to unpack
        return unpack({}, 2^31, 0) => (error) ERR user_script:1: too many results to unpack
        local t = {} for i = 1, 7998 do t[i] = i end return select(2, pcall(redis.call, 'RPUSH', 'l', unpack(t))) => (integer) 7998
        return {unpack({1, 2, 3}, 2)} => [(integer) 2, (integer) 3]
        local function f() return 1 + f() end f() => (error) ERR user_script:1: stack overflow
        local function f() return select(2, pcall(f)) end return f() => "C stack overflow"
        return ('a'):rep(9999):find(('a?'):rep(9999)) => (error) ERR user_script:1: pattern too complex
        return ('a'):rep(9999):find(('a?'):rep(9999), 1, true) => (nil)
        return {pcall(string.rep, 'ab', 2^30)} => [(nil), "not enough memory"]
        "#,
    );
    let reply = cli.raw(&[b"EVAL", b"local t = {} t[1] = t return t", b"0"]);
    assert_eq!(reply, [&b"*1\r\n".repeat(1000)[..], b"-ERR reached lua stack limit\r\n"].concat());
}
