//! What needs a small memory limit, or a host that stops scripts.

use super::api::Use;
use super::common::CommonState;
use super::declared_keys::DeclaredKeys;
use super::interpreter::{self, Connection, Inputs, Interpreter};
use super::vm::{Host, NONE, Outcome, Request, Stack};
use crate::data::args::OwnedArgs;
use crate::data::key::KeyHasher;
use crate::exec::table::CommandTable;
use shardwell_resp::Reply;
use std::sync::LazyLock;

const LIMIT_BYTES: usize = 4 << 20;

fn interpreter() -> Interpreter {
    Interpreter::new(Use::Eval, LIMIT_BYTES, CommonState::new(<_>::default()))
}

/// Stops the script at a given poll.
#[derive(Default)]
struct Watcher {
    polls_left: Option<usize>,
    requests: usize,
}

impl Host for Watcher {
    fn should_stop(&mut self) -> bool {
        self.polls_left = self.polls_left.map(|left| left - 1);
        self.polls_left == Some(0)
    }

    fn serve(&mut self, _: Request, _: &mut Stack) -> Outcome {
        self.requests += 1;
        NONE
    }

    fn shows_log(&self) -> bool {
        false
    }
}

impl Connection for Watcher {
    fn is_resp3(&self) -> bool {
        false
    }
}

fn run(lua: &mut Interpreter, watcher: &mut Watcher, script: &str) -> String {
    let mut reply = Reply::default();
    let ran = lua.vm.with_stack(|lua| {
        interpreter::compile(lua, script.as_bytes(), c"@s", "")?;
        interpreter::run(lua, |lua| Ok(lua.top()), b"it", watcher, &mut reply)
    });
    String::from_utf8(ran.map_or_else(|error| error.text, |()| reply.flatten().to_vec())).unwrap()
}

#[test]
fn a_script_cannot_catch_its_stop() {
    let mut lua = interpreter();
    for script in [
        "spin()",
        "while true do pcall(spin) end",
        "while true do xpcall(spin, spin) end",
        "while true do xpcall(error, spin) end",
        "while true do coroutine.resume(coroutine.create(spin)) end",
        "coroutine.resume(coroutine.create(spin)) redis.call('SET', 'k', 1)",
        "coroutine.resume(coroutine.create(spin)) return 1",
        "local function tree(n) for _ = 1, n > 0 and 99 or 0 do coroutine.wrap(tree)(n - 1) end end tree(9)",
        "load(math.random)",
        "table.sort({1, 2}, spin)",
    ] {
        let script = format!("local function spin() while true do end end {script}");
        let mut watcher = Watcher { polls_left: Some(5), requests: 0 };
        let reply = run(&mut lua, &mut watcher, &script);
        assert!(reply.starts_with("ERR Script killed by user"), "{script}: {reply}");
        assert_eq!(watcher.requests, 0, "{script}");
        assert_eq!(
            run(&mut lua, &mut Watcher::default(), "for _ = 1, 1e5 do end return 1"),
            ":1\r\n"
        );
    }
}

#[test]
fn memory_is_limited_and_given_back() {
    let mut lua = interpreter();
    for script in [
        "local t = {} for i = 1, 1e9 do t[i] = {} end",
        "local s = 'x' while true do s = s .. s end",
        "collectgarbage('stop') while true do local _ = {} end",
        "return wide",
        "cjson.encode(wide)",
        "cmsgpack.pack(wide)",
        "cjson.encode(('\\1'):rep(1e6))",
        "cjson.decode('[' .. ('{},'):rep(3e5) .. '1]')",
        "cmsgpack.unpack('\\221\\0\\4\\0\\0' .. ('\\144'):rep(2^18))",
        "local s = ('x'):rep(1e6) struct.pack('sssssss', s, s, s, s, s, s, s)",
        "load(function() return 'local a, b, c' end)",
    ] {
        let wide =
            "local wide = {('x'):rep(99)} for _ = 1, 14 do wide = {wide, wide, wide, wide} end";
        let reply = run(&mut lua, &mut Watcher::default(), &format!("{wide} {script}"));
        assert_eq!(reply, "ERR Error running script it, not enough memory", "{script}");
        assert!(lua.vm.used_bytes() < LIMIT_BYTES / 2, "{script}");
    }
}

#[test]
#[should_panic = "a visitor removed its key"]
fn a_traversal_cannot_lose_its_place() {
    let removed = interpreter().vm.with_stack(|lua| {
        let table = lua.push_table(0, 0)?;
        lua.set_text(table, "name", "value")?;
        lua.each_pair(table, |lua, key| {
            lua.push_copy(key)?;
            lua.push_nil()?;
            lua.set(table)
        })
    });
    removed.unwrap();
}

#[test]
fn a_confined_script_is_held_to_its_keys_whatever_the_analysis_said() {
    // A table is never freed, so Valgrind must still find it at exit.
    static COMMANDS: LazyLock<CommandTable> = LazyLock::new(crate::command_table);
    let hasher = KeyHasher::new(1);
    for key_count in [2, 40] {
        let given = (0..=key_count).map(|number| format!("k{number}"));
        let call = OwnedArgs::from_iter(["eval".into()].into_iter().chain(given));
        let inputs = Inputs { args: call.args(&hasher), key_count };
        let allows = |line: &str| {
            let args = OwnedArgs::from_iter(line.split(' '));
            let args = args.args(&hasher);
            DeclaredKeys::of(&inputs).check(COMMANDS.lookup(&args).unwrap(), &args).is_ok()
        };
        assert!(allows("MSET k0 x k1 y") && allows("PING"));
        assert!(!allows(&format!("MGET k0 k{key_count}")) && !allows("KEYS k0"));
    }
}
