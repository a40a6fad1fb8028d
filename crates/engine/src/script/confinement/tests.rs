use super::{MAX_BYTECODE_BYTES, Verdict, keeps_to_its_keys, of_library, of_script};
use crate::script::api::Use;
use crate::script::common::CommonState;
use crate::script::interpreter::{self, Connection, Interpreter};
use crate::script::vm::{Host, ONE, Outcome, Raise, Request, Stack};
use crate::{CommandTable, command_table};
use fastrand::Rng;
use shardwell_resp::Reply;
use std::sync::LazyLock;

static COMMANDS: LazyLock<CommandTable> = LazyLock::new(command_table);

fn interpreter() -> Interpreter {
    Interpreter::new(Use::Eval, 16 << 20, CommonState::new(<_>::default()))
}

fn bytecode(lua: &mut Interpreter, source: &str) -> Option<Vec<u8>> {
    lua.vm.with_stack(|lua| {
        interpreter::compile(lua, source.as_bytes(), c"@s", "").expect(source);
        lua.dump(MAX_BYTECODE_BYTES)
    })
}

fn verdict(source: &str) -> Verdict {
    of_script(bytecode(&mut interpreter(), source).as_deref(), &COMMANDS)
}

fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().map(str::trim).filter(|line| !line.is_empty())
}

#[test]
fn scripts_as_people_write_them_are_confined() {
    for script in lines(
        "
        return 1
        if redis.call('get', KEYS[1]) == ARGV[1] then return server.pcall('DEL', KEYS[1]) end
        local call, key = redis.call call('PING') key = KEYS[1] return call('Get', key)
        local function take(key, n) return redis.call('DECRBY', key, n) end return take(KEYS[1], 1) + take(KEYS[2], ARGV[1])
        local function call(...) return redis.call(...) end call('GET', KEYS[1]) call('SET', KEYS[2], 1)
        local key = KEYS[1] local function get() return redis.call('GET', key) end return pcall(get)
        for i = 1, #KEYS do redis.call('SET', KEYS[i], ARGV[i]) end
        for _, key in ipairs(KEYS) do redis.call('INCR', key) end
        return redis.call('MGET', unpack(KEYS))
        return redis.call('RPUSH', KEYS[1], unpack(ARGV))
        return redis.call('MSET', KEYS[1], ARGV[1], KEYS[2], 'x')
        return redis.call('ZUNIONSTORE', KEYS[1], 2, KEYS[2], KEYS[3], 'WEIGHTS', 1, ARGV[1])
        return redis.call('ZUNION', #KEYS, unpack(KEYS))
        return redis.call('BLPOP', KEYS[1], KEYS[2], 0)
        return redis.call('GEORADIUS', KEYS[1], ARGV[1], ARGV[2], 5, 'km', 'ASC')
        return redis.call('OBJECT', 'ENCODING', KEYS[1])
        return redis.call(ARGV[1] == 'l' and 'LPUSH' or 'RPUSH', ARGV[2] and KEYS[1] or KEYS[2], 1)
        local t = {key = KEYS[1], step = ARGV[1]} return redis.call('INCRBY', t.key, t.step)
        local due = {} for _, k in pairs(KEYS) do table.insert(due, k) end redis.call('DEL', unpack(due))
        local first = table.remove(KEYS, 1) return redis.call('SUNIONSTORE', first, unpack(KEYS))
        redis.log(redis.LOG_DEBUG, cjson.encode(KEYS), table.concat(KEYS)) return pcall(redis.call, 'GET', KEYS[1])
        ",
    ) {
        assert_eq!(verdict(script), Ok(()), "{script}");
    }
}

#[test]
fn any_doubt_is_given_as_a_reason() {
    let undeclared = "a key of GET may not be from an unchanged KEYS";
    for case in lines(
        "
        redis.call('GET', 'k') =>
        redis.call('GET', KEYS[1] .. ':x') =>
        redis.call('GET', tostring(KEYS[9])) =>
        redis.call('GET', KEYS[9] or 'k') =>
        KEYS[1] = 'k' redis.call('GET', KEYS[1]) =>
        rawset(KEYS, 1, 'k') redis.call('GET', KEYS[1]) =>
        setmetatable(KEYS, {__index = ARGV}) redis.call('GET', KEYS[9]) =>
        local _ = setmetatable({}, {__add = function(_, t) t[1] = 'k' end}) + KEYS redis.call('GET', KEYS[1]) =>
        local _ = setmetatable({}, {__index = function(_, t) t[1] = 'k' end})[KEYS] redis.call('GET', KEYS[1]) =>
        local k = KEYS[1] local function f() k = 'k' end f() redis.call('GET', k) =>
        local k = KEYS[1] for i = 1, 2 do redis.call('GET', k) k = 'k' end =>
        local function f(...) arg[1][1] = 'k' end f(KEYS) redis.call('GET', KEYS[1]) =>
        local t = {[true] = 'k', a = KEYS[1]} redis.call('GET', t[ARGV[1] == nil or 'a']) =>
        redis.call('MSET', KEYS[1], 1, unpack(ARGV)) => a key of MSET may not be from an unchanged KEYS
        redis.call('ZUNION', ARGV[1], KEYS[1], ARGV[2]) => a key of ZUNION may not be from an unchanged KEYS
        redis.call('GEORADIUS', KEYS[1], 0, 0, 5, 'km', unpack(ARGV)) => a key of GEORADIUS may not be from an unchanged KEYS
        redis.call('XREAD', 'STREAMS', KEYS[1], 0) => the keys of XREAD depend on its options
        redis.call(ARGV[1], KEYS[1]) => a command's name is not a literal
        redis.call('NOPE') => it calls an unknown command
        redis.call('PUBLISH', KEYS[1], 1) => PUBLISH reaches more than its keys
        redis.call('SORT', KEYS[1]) => SORT reaches more than its keys
        coroutine.wrap(redis.call)('GET', 'k') => redis.call is passed where it cannot be followed
        redis[ARGV[1]]('GET', 'k') => redis is passed where it cannot be followed
        _G.redis.call('GET', 'k') => it uses _G
        loadstring(ARGV[1])() => it uses loadstring
        return math.random() => it uses math.random, whose sequence all scripts share
        cjson.encode_max_depth(1) => it uses a setting of cjson, which all scripts share
        ",
    ) {
        let (script, cause) = case.split_once(" =>").unwrap();
        let cause = cause.strip_prefix(' ').unwrap_or(undeclared);
        assert_eq!(verdict(&format!("\n{script}")), Err(format!("line 2: {cause}")), "{script}");
    }
}

#[test]
fn the_work_is_capped() {
    let intricate = Err("it is too intricate to examine".into());
    assert_eq!(verdict("local function f(...) return f(1, ...) end"), Ok(()));
    assert_eq!(verdict("local function f(...) return f(1, ...) end f()"), intricate);
    let tables = "if ARGV[1] then t = {t} end t[t] = t[t] ".repeat(3000);
    assert_eq!(verdict(&format!("local t {tables}")), intricate);
    assert_eq!(verdict(&"redis.call('INCR', KEYS[1]) ".repeat(5000)), Ok(()));
    let long = format!("return '{}'", "x".repeat(MAX_BYTECODE_BYTES));
    assert_eq!(verdict(&long), Err("it is too long to examine".into()));
}

#[test]
fn a_function_is_confined_if_its_library_keeps_no_state() {
    let verdicts = |library: &str| {
        let library = format!(
            "local LIMITS, calls = {{a = 1}}, 0
            local function get(key) return redis.call('GET', key) end
            redis.register_function('f', function(keys) return {{get(keys[1]), LIMITS.a}} end)
            redis.register_function{{function_name = 'g', callback = function(keys) {library} end}}"
        );
        let bytecode = bytecode(&mut interpreter(), &library);
        of_library(bytecode.as_deref(), &COMMANDS, &[b"f", b"g"])
    };
    assert_eq!(
        verdicts("local t = {} t[1] = cjson.encode(LIMITS) table.sort(t)"),
        [Ok(()), Ok(())]
    );
    let iterator = verdicts("end} local word = ('a b'):gmatch('%a') local _ = {function() word()");
    assert_eq!(iterator[0], Err("line 4: its library may keep state between calls".into()));
    let beyond = Err("line 4: DBSIZE reaches more than its keys".into());
    assert_eq!(verdicts("redis.call('DBSIZE')"), [Ok(()), beyond.clone()]);
    assert_eq!(verdicts("coroutine.wrap(function() redis.call('DBSIZE') end)()"), [Ok(()), beyond]);
    for change in
        ["calls = calls + 1", "LIMITS.a = 2", "table.remove(LIMITS)", "rawset(LIMITS, 1, 1)"]
    {
        let stateful = Err("line 4: its library may keep state between calls".into());
        assert_eq!(verdicts(change), [stateful.clone(), stateful], "{change}");
    }
}

/// Each capital stands for one of its alternatives: a statement, an expression, a key, a table, a
/// function, a call of a command, or a variable. The first ones end the recursion.
#[rustfmt::skip]
const GRAMMAR: [(char, usize, &[&str]); 7] = [
    ('S', 2, &[
        "C", "V = E", "C", "C", "S S", "local V = E", "V, V = E, E", "t = T", "f = F", "call = F",
        "T[E] = E", "T[1] = K", "t.x = E", "f(E, E)", "V = f(E)", "pcall(F, E, E)", "pcall(rawset, T, 1, E)",
        "table.insert(T, E)", "table.insert(T, 1, E)", "V = table.remove(T)", "pcall(table.sort, T, F)",
        "if E then S else S end", "if E == E then S end", "for i = 1, 2 do S S end",
        "for _, V in pairs(T) do S end", "for V, V in next, T do S end", "for V in F, E do S break end",
        "do local n = 0 repeat local V = E S n = n + 1 until n == 2 end", "do local V = K f = F S end",
        "pcall(setmetatable, T, {__index = F, __newindex = F, __add = F, __concat = F, __call = F})",
        "pcall(function() V = E + E end)", "pcall(function() V = E .. E end)", "pcall(function() T:x(E) end)",
        "V = hook + T", "V = T .. hook", "V = hook[T]", "hook[1] = T", "V = hook(T)",
        "_, V = pcall(error, E)", "xpcall(F, F)", "_, V = coroutine.resume(coroutine.create(F), E, E)",
        "pcall(string.gsub, 'k', '.', F)", "local redis = {call = F}", "local KEYS = T", "local unpack = F",
        "table.foreachi(T, F)", "do local _, copy = pairs(redis) copy.log = F copy.log(E, E) end",
    ]),
    ('E', 5, &[
        "K", "'k'", "V", "1", "nil", "K", "T", "T", "F", "true", "ARGV[1]", "T[E]", "f(E)", "(E and E)",
        "(E or E)", "(E and E or E)", "(not E)", "tostring(E)", "select(2, E, E)", "unpack(T)", "next(T)", "redis",
    ]),
    ('K', 4, &["KEYS[1]", "KEYS[2]", "a", "b", "T[1]", "t.x", "(V or KEYS[3])", "(f(K))", "T[E]"]),
    ('T', 2, &["KEYS", "t", "KEYS", "t", "id({K})", "id({E, E})", "id({x = E})", "id({unpack(T)})", "V"]),
    ('F', 2, &[
        "f", "call", "function(a, b) S return E end", "function(t, a) S return E, E end",
        "function(a, t) S end", "function(...) local a, b = ... S return ... end",
        "function(...) local t = arg S end", "function(...) return call('MGET', ...) end", "unpack", "pcall",
    ]),
    ('C', 2, &[
        "call('GET', K)", "redis.call('SET', K, E)", "redis.pcall('MGET', K, K)", "call('MSET', K, E, E, E)",
        "call('DEL', unpack(T))", "call('MSET', K, unpack(T))", "call('ZUNION', E, K, E)", "call(E or 'GET', K)",
        "pcall(call, 'GET', K)", "call('BLPOP', K, E, f(E))", "call('RENAME', f(K, E))",
    ]),
    ('V', 2, &["a", "b"]),
];

fn expand(template: &str, depth: usize, rng: &mut Rng, out: &mut String) {
    let is_capital = |at: usize| template.as_bytes().get(at).is_some_and(u8::is_ascii_uppercase);
    for (at, letter) in template.char_indices() {
        let stands_alone = !is_capital(at + 1) && !is_capital(at.wrapping_sub(1));
        match GRAMMAR.iter().find(|rule| rule.0 == letter && stands_alone) {
            Some((_, simple, all)) => {
                let choice = all[rng.usize(..if depth == 0 { *simple } else { all.len() })];
                expand(choice, depth.saturating_sub(1), rng, out);
            }
            None => out.push(letter),
        }
    }
}

/// Notes the commands that a script tries, and stops one that runs long.
#[derive(Default)]
struct Recorder(Vec<Vec<Vec<u8>>>);

impl Host for Recorder {
    fn should_stop(&mut self) -> bool {
        true
    }

    fn serve(&mut self, _: Request, lua: &mut Stack) -> Outcome {
        let args = (1..=lua.top()).map(|slot| lua.text(slot).map(<[u8]>::to_vec));
        self.0.push(args.collect::<Option<_>>().ok_or(Raise::Plain("not a string"))?);
        lua.push_bytes("k").and(ONE)
    }

    fn shows_log(&self) -> bool {
        false
    }
}

impl Connection for Recorder {
    fn is_resp3(&self) -> bool {
        false
    }
}

#[test]
fn no_generated_script_that_is_confined_reaches_another_key() {
    let (mut lua, commands) = (interpreter(), &*COMMANDS);
    let hasher = crate::data::key::KeyHasher::new(1);
    let (mut confined_and_calling, mut straying) = (0, 0);
    for seed in 0..5000 {
        let mut script = String::from(
            "local function id(...) return ... end
            local hook
            local function spoil(...) for _, t in ipairs{...} do if t ~= hook then pcall(rawset, t, 1, 'k') end end end
            hook = {__add = spoil, __concat = spoil, __index = spoil, __newindex = spoil, __call = spoil}
            hook = setmetatable({}, hook)
            local a, b, t, f, call = KEYS[1], KEYS[2], {KEYS[2]}, id, redis.call ",
        );
        let template = ["S C", "S S C", "S S S C"][seed as usize % 3];
        expand(template, 3, &mut Rng::with_seed(seed), &mut script);
        let is_confined = of_script(bytecode(&mut lua, &script).as_deref(), commands).is_ok();

        let mut recorder = Recorder::default();
        let given = format!("local KEYS, ARGV = {{'one', 'two'}}, {{'k'}} {script}");
        drop(lua.vm.with_stack(|lua| {
            interpreter::compile(lua, given.as_bytes(), c"@s", "")?;
            interpreter::run(lua, |lua| Ok(lua.top()), b"it", &mut recorder, &mut Reply::default())
        }));
        let strays = recorder.0.iter().filter(|args| !args.is_empty()).any(|args| {
            let args = crate::OwnedArgs::from_iter(args);
            let args = args.args(&hasher);
            commands.lookup(&args).is_ok_and(|command| {
                let mut strays = !keeps_to_its_keys(command);
                command.find_keys(&args, |at, _| strays |= !matches!(&args[at], b"one" | b"two"));
                strays && command.takes(args.total())
            })
        });
        assert!(!(is_confined && strays), "seed {seed}: {script}");
        confined_and_calling += usize::from(is_confined && !recorder.0.is_empty());
        straying += usize::from(strays);
    }
    assert!(confined_and_calling > 500 && straying > 250, "{confined_and_calling}, {straying}");
}
