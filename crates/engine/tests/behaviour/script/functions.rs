use crate::cli::Cli;

/// A quoted library whose one function returns `result`.
fn library(name: &str, function: &str, result: u32) -> String {
    format!(
        r##""#!lua name={name}\nredis.register_function('{function}', function() return {result} end)""##
    )
}

#[test]
fn functions_share_their_librarys_locals_and_keep_their_flags() {
    Cli::new().check(
        r##"
        > FUNCTION LOAD "#!lua name=lib\nlocal n = 0 redis.register_function('Bump', function(keys, args) n = n + args[1] return redis.call('SET', keys[1], n) end) redis.register_function{function_name = 'peek', callback = function() return math.abs(n) end, flags = {'no-writes'}, description = 'd'}"
        "lib"
        > FCALL bump 1 k 5
        OK
        > FCALL_RO PEEK 0
        (integer) 5
        > FCALL_RO bump 1 k 5
        (error) ERR Can not execute a script with write flag using *_ro command.
        > FCALL bump 1 k
        (error) ERR user_function:2: attempt to perform arithmetic on field '?' (a nil value) script: Bump, on @user_function:2.
        > FUNCTION LIST LIBRARYNAME L*
        [["library_name", "lib", "engine", "LUA", "functions", [["name", "Bump", "description", (nil), "flags", []], ["name", "peek", "description", "d", "flags", [no-writes]]]]]
        > FUNCTION STATS
        ["running_script", (nil), "engines", ["LUA", ["libraries_count", (integer) 1, "functions_count", (integer) 2]]]
        > FUNCTION DELETE lib
        OK
        > FCALL peek 0
        (error) ERR Function not found
        "##,
    );
}

#[test]
fn a_load_that_fails_changes_nothing() {
    let mut cli = Cli::new();
    cli.call(format!("FUNCTION LOAD {}", library("a", "f", 1)));
    cli.effects();
    let (again, clash) = (library("a", "f", 2), library("b", "F", 2));
    cli.check(&format!(
        r##"
        > FUNCTION LOAD {again}
        (error) ERR Library 'a' already exists
        > FUNCTION LOAD REPLACE {clash}
        (error) ERR Function F already exists
        > FUNCTION LOAD REPLACE "#!lua name=a\nredis.register_function('g', function() end) redis.call('PING')"
        (error) ERR Error registering functions: ERR user_function:2: Script attempted to access nonexistent global variable 'call'
        > FUNCTION LOAD REPLACE "#!lua name=a\nreturn 1"
        (error) ERR No functions registered
        > FUNCTION LOAD "return 1"
        (error) ERR Missing library metadata
        > FCALL f 0
        (integer) 1
        > FCALL g 0
        (error) ERR Function not found
        "##
    ));
    assert!(cli.effects().is_empty());
}

#[test]
fn changes_to_libraries_are_replicated() {
    let mut cli = Cli::new();
    cli.call(format!("FUNCTION LOAD {}", library("a", "flushed", 1)));
    cli.call("FUNCTION FLUSH");
    cli.call(format!("FUNCTION LOAD {}", library("b", "deleted", 2)));
    cli.call(format!("FUNCTION LOAD {}", library("c", "kept", 3)));
    cli.call(format!("FUNCTION LOAD REPLACE {}", library("c", "kept", 4)));
    cli.call("FUNCTION DELETE b");
    cli.call("FLUSHALL");
    let mut replica = cli.replica();
    assert_eq!(replica.call("FUNCTION LIST WITHCODE"), cli.call("FUNCTION LIST WITHCODE"));
    assert_eq!(replica.call("FCALL kept 0"), "(integer) 4");
}

#[test]
fn a_dump_is_restored_whole_or_not_at_all() {
    let mut cli = Cli::new();
    cli.call(format!("FUNCTION LOAD {}", library("a", "f", 1)));
    cli.call(format!("FUNCTION LOAD {}", library("b", "g", 2)));
    let reply = cli.raw(&[b"FUNCTION", b"DUMP"]);
    let dump = &reply[reply.iter().position(|&byte| byte == b'\n').unwrap() + 1..reply.len() - 2];
    let restore = |cli: &mut Cli, dump, policy: &str| {
        String::from_utf8(cli.raw(&[b"FUNCTION", b"RESTORE", dump, policy.as_bytes()])).unwrap()
    };

    let mut cli = Cli::new();
    cli.call(format!("FUNCTION LOAD {}", library("b", "h", 3)));
    cli.call(format!("FUNCTION LOAD {}", library("c", "i", 4)));
    assert_eq!(restore(&mut cli, dump, "APPEND"), "-ERR Library b already exists\r\n");
    assert_eq!(
        restore(&mut cli, &dump[1..], "FLUSH"),
        "-ERR DUMP payload version or checksum are wrong\r\n"
    );
    let present = |cli: &mut Cli| {
        ["f", "g", "h", "i"]
            .map(|name| cli.call(format!("FCALL {name} 0")).starts_with("(integer)"))
    };
    assert_eq!(present(&mut cli), [false, false, true, true]);
    assert_eq!(restore(&mut cli, dump, "REPLACE"), "+OK\r\n");
    assert_eq!(present(&mut cli), [true, true, false, true]);
    assert_eq!(restore(&mut cli, dump, "FLUSH"), "+OK\r\n");
    assert_eq!(present(&mut cli), [true, true, false, false]);
}
