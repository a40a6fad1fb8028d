mod confined;
mod functions;
mod libraries;
mod sandbox;

use crate::cli::Cli;

/// The reply to a script without arguments, less the script's name and line if it failed.
fn eval(cli: &mut Cli, script: &str) -> String {
    let quoted = script.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
    let reply = cli.call(format!("EVAL \"{quoted}\" 0"));
    reply.rsplit_once(" script: ").map_or(&reply[..], |(error, _)| error).to_owned()
}

/// Checks lines of `script => reply`.
#[track_caller]
fn check_scripts(cli: &mut Cli, cases: &str) {
    for case in cases.lines().map(str::trim).filter(|case| !case.is_empty()) {
        let (script, reply) = case.split_once(" => ").unwrap();
        assert_eq!(eval(cli, script), reply, "{script}");
    }
}

#[test]
fn a_script_gets_its_keys_and_arguments_and_may_use_other_keys() {
    Cli::new().check(
        r#"
        > EVAL "return {KEYS, ARGV}" 2 a b c
        [["a", "b"], ["c"]]
        > EVAL "for i = 1, 20 do redis.call('SET', 'k' .. i, i) end return server.call('DBSIZE')" 0
        (integer) 20
        > EVAL "return 1" 2 a
        (error) ERR Number of keys can't be greater than number of args
        > EVAL "return 1" -1
        (error) ERR Number of keys can't be negative
        > EVAL "return +" 0
        (error) ERR Error compiling script (new function): user_script:1: unexpected symbol near '+'
        > EVAL "\nerror('no')" 0
        (error) ERR user_script:2: no script: e80c8b796e6a40d9d85ecad344f6e07d4da115b6, on @user_script:2.
        "#,
    );
}

#[test]
fn numbers_reach_commands_with_every_digit() {
    check_scripts(
        &mut Cli::new(),
        r#"
        return redis.call('ECHO', 8589934592000003) => "8589934592000003"
        return redis.call('ECHO', 1e15) => "1000000000000000"
        return redis.call('ECHO', 0.1) => "0.1"
        return redis.call('ECHO', 1e20) => "1e+20"
        return redis.call('ECHO', -1/0) => "-inf"
        return {tostring(1e14), tostring(-12), tonumber('-7'), tonumber('0x10'), tonumber('10', 2)} => ["1e+14", "-12", (integer) -7, (integer) 16, (integer) 2]
        "#,
    );
}

#[test]
fn results_are_given_in_the_clients_protocol() {
    let script = "return {3.9, true, false, {ok = 'a\\nb'}, {err = 'E x'}, {double = 1.5}, {map = {a = 1}}, \
                  {set = {b = true}}, {big_number = '12'}, {verbatim_string = {format = 'md', string = 'v'}}, nil, 1}";
    assert_eq!(
        eval(&mut Cli::new(), script),
        r#"[(integer) 3, (integer) 1, (nil), a b, (error) E x, "1.5", ["a", (integer) 1], ["b"], "12", "v"]"#
    );
    assert_eq!(
        eval(&mut Cli::resp3(), script),
        r#"[(integer) 3, (integer) 1, (nil), a b, (error) E x, (double) 1.5, {"a": (integer) 1}, ~["b"], (big number) 12, "v"]"#
    );
}

#[test]
fn commands_answer_in_the_scripts_protocol() {
    check_scripts(
        &mut Cli::resp3(),
        r#"
        redis.call('HSET', 'h', 'f', 'v') redis.call('SADD', 's', 'm') return redis.call('ZADD', 'z', 1.5, 'm') => (integer) 1
        redis.setresp(3) return {redis.call('HGETALL', 'h').map.f, redis.call('SMEMBERS', 's').set.m} => ["v", (true)]
        redis.setresp(3) return {redis.call('ZSCORE', 'z', 'm').double * 2, type(redis.call('GET', 'none'))} => [(integer) 3, "nil"]
        return {redis.call('HGETALL', 'h'), redis.call('ZSCORE', 'z', 'm'), type(redis.call('GET', 'none'))} => [["f", "v"], "1.5", "boolean"]
        return redis.call('SET', 'k', 'v').ok => "OK"
        redis.setresp(4) => (error) ERR RESP version must be 2 or 3.
        "#,
    );
}

#[test]
fn call_raises_errors_and_pcall_returns_them() {
    check_scripts(
        &mut Cli::new(),
        r#"
        redis.call('INCRBY', 'n', 'x') return 1 => (error) ERR value is not an integer or out of range
        return redis.pcall('INCRBY', 'n', 'x').err => "ERR value is not an integer or out of range"
        return {pcall(redis.call, 'NOPE')} => [(nil), "ERR Unknown Redis command called from script"]
        redis.call('GET') => (error) ERR Wrong number of args calling Redis command from script
        redis.call('MULTI') => (error) ERR This Redis command is not allowed from script
        redis.call('EVAL', 'return 1', 0) => (error) ERR This Redis command is not allowed from script
        redis.call('GET', {}) => (error) ERR Lua redis lib command arguments must be strings or integers
        redis.call() => (error) ERR Please specify at least one argument for this redis lib call
        return redis.error_reply('oops') => (error) ERR oops
        error(redis.error_reply('-MINE two words')) => (error) MINE two words
        error('one\r\n+line') => (error) ERR user_script:1: one  +line
        error({}) => (error) ERR unknown error
        error() => (error) ERR nil
        "#,
    );
}

#[test]
fn a_commands_error_is_counted_once() {
    let mut cli = Cli::new();
    eval(&mut cli, "redis.call('INCRBY', 'n', 'x')");
    eval(&mut cli, "return redis.pcall('NOPE')");
    eval(&mut cli, "error('mine')");
    assert_eq!(cli.task(|db| db.stats().error_replies.get()), 3);
}

#[test]
fn a_scripts_effects_are_logged_even_if_it_fails() {
    let mut cli = Cli::new();
    eval(
        &mut cli,
        "redis.call('SADD', 's', 'm') redis.call('SPOP', 's') redis.call('GET', 'k') error()",
    );
    assert_eq!(cli.effects(), ["SADD s m", "SREM s m"]);
}

#[test]
fn select_ends_with_the_script_and_waiters_are_served_after_it() {
    Cli::new().check(
        r#"
        > EVAL "redis.call('SELECT', 1) return redis.call('SET', 'k', 1)" 0
        OK
        > EXISTS k
        (integer) 0
        > EVAL "return redis.call('BLPOP', 'jobs', 0)" 0
        (nil)
        worker> BLPOP jobs 0
        > MULTI
        OK
        > EVAL "redis.call('RPUSH', 'jobs', 'a') return redis.call('LPUSH', 'jobs', 'b')" 0
        QUEUED
        > EXEC
        [(integer) 2]
        worker>
        ["jobs", "b"]
        "#,
    );
}

#[test]
fn flags_say_whether_a_script_may_write() {
    Cli::new().check(
        r##"
        > EVAL_RO "redis.call('SET', 'k', 1)" 0
        (error) ERR Write commands are not allowed from read-only scripts. script: ...
        > EVAL "#!lua flags=no-writes\nredis.call('PUBLISH', 'c', 1)" 0
        (error) ERR Write commands are not allowed from read-only scripts. script: ...
        > EVAL_RO "#!lua\nreturn 1" 0
        (error) ERR Can not execute a script with write flag using *_ro command.
        > EVAL_RO "#!lua flags=no-cluster,no-writes\r\nreturn 1" 0
        (integer) 1
        > EVAL "#!lua flags=fast\nreturn 1" 0
        (error) ERR Unexpected flag in script shebang: fast
        > EVAL "#!js\nreturn 1" 0
        (error) ERR Unexpected engine in script shebang: #!js
        "##,
    );
}

#[test]
fn full_memory_refuses_a_script_only_before_its_first_write() {
    let mut cli = Cli::new();
    cli.call("MSET a 1 b 1");
    cli.configure(|rules| rules.maxmemory = 1);
    cli.check(
        r##"
        > EVAL "return redis.call('GET', 'a')" 0
        "1"
        > EVAL "redis.call('SET', 'c', 1)" 0
        (error) OOM command not allowed when used memory > 'maxmemory'. script: ...
        > EVAL "redis.call('DEL', 'a') return redis.call('SET', 'c', 1)" 0
        OK
        > EVAL "#!lua\nreturn 1" 0
        (error) OOM command not allowed when used memory > 'maxmemory'.
        > EVAL "#!lua flags=allow-oom\nreturn redis.call('SET', 'd', 1)" 0
        OK
        "##,
    );
}

#[test]
fn the_cache_keeps_loaded_scripts_and_the_most_recently_used() {
    const RETURN_1: &str = "e0e1f9fabfc9d4800c877a703b823ac0578ff8db";
    const RETURN_2: &str = "7f923f79fe76194c868d7e1d0820de36700eb649";
    const RETURN_3: &str = "09d3822de862f46d784e6a36848b4f0736dda47a";
    let mut cli = Cli::new();
    for number in 1..=500 {
        eval(&mut cli, &format!("return {number}"));
    }
    assert_eq!(cli.call("SCRIPT LOAD 'return 1'"), format!("\"{RETURN_1}\""));
    assert_eq!(cli.call(format!("EVALSHA {} 0", RETURN_2.to_uppercase())), "(integer) 2");
    eval(&mut cli, "return 501");
    eval(&mut cli, "return 502");
    let exists = format!("SCRIPT EXISTS {RETURN_1} {RETURN_2} {RETURN_3}");
    assert_eq!(cli.call(&exists), "[(integer) 1, (integer) 1, (integer) 0]");
    let stats = cli.engine().scripts.stats();
    assert_eq!((stats.cached_scripts, stats.evicted_scripts), (501, 1));

    assert_eq!(cli.call("SCRIPT FLUSH ASYNC"), "OK");
    assert_eq!(
        cli.call(format!("EVALSHA {RETURN_1} 0")),
        "(error) NOSCRIPT No matching script. Please use EVAL."
    );
}

#[test]
fn a_cached_script_can_be_shown() {
    Cli::new().check(
        r#"
        > EVAL "return 1" 0
        (integer) 1
        > SCRIPT SHOW E0E1F9FABFC9D4800C877A703B823AC0578FF8DB
        "return 1"
        > SCRIPT SHOW e0e1
        (error) NOSCRIPT No matching script.
        "#,
    );
}

#[test]
fn a_script_that_was_meant_for_the_debugger_does_not_run() {
    Cli::new().check(
        r#"
        > SCRIPT DEBUG YES
        (error) ERR Shardwell has no Lua debugger
        > EVAL "return redis.call('INCR', KEYS[1])" 1 n
        (error) ERR Shardwell has no Lua debugger. Send SCRIPT DEBUG NO to run scripts.
        other> EVAL "return redis.call('INCR', KEYS[1])" 1 n
        (integer) 1
        > SCRIPT DEBUG NO python
        (error) ERR No scripting engine found with name 'python' to enable debug
        > SCRIPT DEBUG NO LUA
        OK
        > EVAL "return redis.call('INCR', KEYS[1])" 1 n
        (integer) 2
        "#,
    );
}

#[test]
fn an_empty_server_is_full_if_no_key_could_fit() {
    let mut cli = Cli::new();
    cli.configure(|rules| rules.maxmemory = 1);
    assert!(eval(&mut cli, "redis.call('SET', 'k', 1)").starts_with("(error) OOM"));
}
