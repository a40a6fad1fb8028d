//! Each thread has its own interpreters, and no client can tell.

use crate::cli::Cli;

/// Takes turns on two threads that stay alive, so that each keeps its interpreters.
fn check_on_two_threads(steps: &[&str]) {
    let cli = &std::sync::Mutex::new(Cli::new());
    let (done, finished) = crossbeam_channel::bounded(0);
    std::thread::scope(|scope| {
        let threads = [(); 2].map(|()| {
            let ((sender, steps), done) = (crossbeam_channel::bounded(0), done.clone());
            scope.spawn(move || {
                for step in steps {
                    let check = || cli.lock().unwrap().check(step);
                    done.send(std::panic::catch_unwind(check).is_ok()).unwrap();
                }
            });
            sender
        });
        for (step, thread) in steps.iter().zip(threads.iter().cycle()) {
            thread.send(*step).unwrap();
            assert!(finished.recv().unwrap());
        }
    });
}

#[test]
fn scripts_and_functions_say_why_they_are_not_confined() {
    Cli::resp3().check(
        r##"
        > SCRIPT LOAD "return 1"
        "e0e1f9fabfc9d4800c877a703b823ac0578ff8db"
        > FUNCTION LOAD "#!lua name=l\nredis.register_function('Size', function() return redis.call('DBSIZE') end)"
        "l"
        > SCRIPT EXPLAIN
        [{"script": "e0e1f9fabfc9d4800c877a703b823ac0578ff8db", "confined": (integer) 1, "reason": (nil)}, {"function": "Size", "confined": (integer) 0, "reason": "line 2: DBSIZE reaches more than its keys"}]
        > SCRIPT EXPLAIN absent size E0E1F9FABFC9D4800C877A703B823AC0578FF8DB
        [(nil), {"function": "Size", "confined": (integer) 0, "reason": "line 2: DBSIZE reaches more than its keys"}, {"script": ...
        "##,
    );
}

#[test]
fn the_cache_is_one_for_all_threads() {
    let runs = "> EVALSHA e0e1f9fabfc9d4800c877a703b823ac0578ff8db 1 k\n(integer) 1";
    let is_gone = "> EVALSHA e0e1f9fabfc9d4800c877a703b823ac0578ff8db 1 k\n(error) NOSCRIPT ...";
    let add = "> EVAL \"return 1\" 1 k\n(integer) 1";
    let evict =
        String::from_iter((2..502).map(|n| format!("> EVAL \"return {n}\" 0\n(integer) {n}\n")));
    let flush = "> SCRIPT FLUSH\nOK";
    check_on_two_threads(&[add, runs, flush, is_gone, add, runs, &evict, is_gone, add, runs]);
}

#[test]
fn settings_and_the_random_sequence_carry_over_to_other_threads() {
    let encode = |text| format!("> EVAL \"return cjson.encode(1/3)\" 1 k\n\"{text}\"");
    check_on_two_threads(&[
        &encode("0.33333333333333"),
        "> EVAL \"cjson.encode_number_precision(2) math.randomseed(1)\" 0\n(nil)",
        &encode("0.33"),
        "> SCRIPT FLUSH\nOK",
        &encode("0.33333333333333"),
        "> EVAL \"return math.random(1000000)\" 0\n(integer) 41631",
    ]);
}

#[test]
fn a_library_has_one_state_and_one_version() {
    let load = |body: &str| {
        format!(
            "> FUNCTION LOAD REPLACE \"#!lua name=l\\nlocal n = 0 \
             redis.register_function('myCount', function(keys) {body} end)\"\n\"l\""
        )
    };
    let gives = |n: u32| format!("> FCALL myCount 1 k\n(integer) {n}");
    check_on_two_threads(&[
        &load("return redis.call('INCR', keys[1]) + n"),
        &gives(1),
        &gives(2),
        &load("n = n + 10 return n"),
        &gives(10),
        &gives(20),
        &load("return 7"),
        &gives(7),
        "> FUNCTION DELETE l\nOK",
        "> FCALL myCount 1 k\n(error) ERR Function not found",
    ]);
}

#[test]
fn a_confined_script_may_have_many_keys() {
    let keys = String::from_iter((0..100).map(|n| format!(" k{n}")));
    let script = "for _, key in ipairs(KEYS) do redis.call('INCR', key) end \
                  return redis.call('EXISTS', unpack(KEYS))";
    let mut cli = Cli::new();
    for _ in 0..3 {
        assert_eq!(cli.call(format!("EVAL \"{script}\" 100{keys}")), "(integer) 100");
    }
    assert_eq!(cli.call("MGET k0 k99"), r#"["3", "3"]"#);
}
