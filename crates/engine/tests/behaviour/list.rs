use crate::cli::Cli;

/// One client for each form of list: a single buffer, and a chain of tiny nodes.
fn both_forms() -> [Cli; 2] {
    let mut chained = Cli::new();
    chained.configure(|rules| rules.limits.list_max_listpack_size = 2);
    [Cli::new(), chained]
}

#[test]
fn elements_are_added_found_and_removed_in_either_form() {
    for mut cli in both_forms() {
        cli.check(
            r#"
        > LPUSHX l a
        (integer) 0
        > RPUSH l a 7 b a
        (integer) 4
        > LPUSH l 07 a
        (integer) 6
        > RPUSHX l -1
        (integer) 7
        > LINSERT l AFTER 7 c
        (integer) 8
        > LINSERT l BEFORE nobody c
        (integer) -1
        > LSET l -1 z
        OK
        > LSET l 8 z
        (error) ERR index out of range
        > LRANGE l 0 -1
        ["a", "07", "a", "7", "c", "b", "a", "z"]
        > LPOS l a RANK -1
        (integer) 6
        > LPOS l a RANK 2 COUNT 0
        [(integer) 2, (integer) 6]
        > LPOS l a COUNT 0 MAXLEN 3
        [(integer) 0, (integer) 2]
        > LPOS l a RANK 4
        (nil)
        > LREM l -2 a
        (integer) 2
        > LPOP l 2
        ["a", "07"]
        > RPOP l
        "z"
        > LINDEX l -3
        "7"
        > LMPOP 2 none l RIGHT COUNT 9
        ["l", ["b", "c", "7"]]
        > EXISTS l
        (integer) 0
        "#,
        );
    }
}

#[test]
fn every_range_keeps_and_shows_the_same_elements() {
    let ends = [i64::MIN, -6, -5, -2, -1, 0, 1, 4, 5, i64::MAX];
    for mut cli in both_forms() {
        for (start, stop) in ends.into_iter().flat_map(|start| ends.map(|stop| (start, stop))) {
            let from_front = |index: i64| if index < 0 { index + 5 } else { index };
            let kept = (0..5).filter(|at| (from_front(start)..=from_front(stop)).contains(at));
            let kept: Vec<_> = kept.map(|at| at.to_string()).collect();
            cli.call("DEL l");
            cli.call("RPUSH l 0 1 2 3 4");
            assert_eq!(cli.call(format!("LRANGE l {start} {stop}")), format!("{kept:?}"));
            cli.call(format!("LTRIM l {start} {stop}"));
            assert_eq!(cli.call("LRANGE l 0 -1"), format!("{kept:?}"));
            assert_eq!(cli.call("EXISTS l") == "(integer) 0", kept.is_empty());
        }
    }
}

#[test]
fn each_command_has_its_own_way_to_say_nothing() {
    Cli::new().check(
        r#"
        > LPOP none
        (nil)
        > LPOP none 1
        (nil array)
        > LINDEX none x
        (nil)
        > LPOS none a
        (nil)
        > LPOS none a COUNT 1
        []
        > LMPOP 1 none LEFT
        (nil array)
        > RPUSH l a
        (integer) 1
        > LPOP l 0
        []
        > MULTI
        OK
        > BLPOP none 0
        QUEUED
        > BLMOVE none l LEFT LEFT 0
        QUEUED
        > BLMPOP 0 1 none LEFT
        QUEUED
        > RPOPLPUSH none l
        QUEUED
        > EXEC
        [(nil array), (nil), (nil array), (nil)]
        "#,
    );
}

#[test]
fn a_refused_command_changes_nothing() {
    let mut cli = Cli::new();
    cli.check(
        r#"
        > RPUSH l a
        (integer) 1
        > SET s text
        OK
        > LMOVE l s LEFT LEFT
        (error) WRONGTYPE Operation against a key holding the wrong kind of value
        > BLPOP none s l 0
        (error) WRONGTYPE Operation against a key holding the wrong kind of value
        > LPOP l -1
        (error) ERR value is out of range, must be positive
        > LPOP l 1 2
        (error) ERR wrong number of arguments for 'lpop' command
        > LSET none 0 a
        (error) ERR no such key
        > LINSERT l BESIDE a b
        (error) ERR syntax error
        > LMPOP 0 l LEFT
        (error) ERR numkeys should be greater than 0
        > LMPOP 2 l LEFT
        (error) ERR syntax error
        > LMPOP 1 l LEFT COUNT 1 COUNT 1
        (error) ERR syntax error
        > BLMPOP -1 1 l LEFT
        (error) ERR timeout is negative
        > LPOS l a RANK 0
        (error) ERR RANK can't be zero: use 1 to start from the first match, 2 from the second...
        "#,
    );
    assert_eq!(cli.effects(), ["RPUSH l a", "SET s text"]);
}

#[test]
fn a_ttl_lasts_as_long_as_the_list_has_elements() {
    let emptying = [
        "LPOP l",
        "RPOP l 2",
        "BRPOP l 0",
        "LMPOP 1 l LEFT",
        "LREM l 0 a",
        "LTRIM l 1 0",
        "RPOPLPUSH l m",
    ];
    let keeping = [
        "LPUSH l b",
        "LSET l 0 b",
        "LINSERT l AFTER a b",
        "LTRIM l 0 0",
        "RPOPLPUSH l l",
        "BLMOVE l l LEFT LEFT 0",
    ];
    for (commands, ttl) in [(&emptying[..], "(integer) -1"), (&keeping, "(integer) 100")] {
        for command in commands {
            let mut cli = Cli::new();
            for step in ["RPUSH l a", "EXPIRE l 100", command, "RPUSH l c"] {
                cli.call(step);
            }
            assert_eq!(cli.call("TTL l"), ttl, "{command}");
        }
    }
}

#[test]
fn waiters_are_served_once_in_order_and_logged_as_plain_commands() {
    let mut cli = Cli::new();
    cli.check(
        r#"
        gone> BLPOP jobs 0
        first> BRPOP other jobs jobs 0
        second> BLMOVE jobs doing LEFT RIGHT 0
        third> BLMPOP 0 2 other jobs LEFT COUNT 5
        late> BLPOP jobs 1
        chained> BRPOPLPUSH doing done 0
        "#,
    );
    cli.disconnect("gone");
    cli.check(
        r#"
        > RPUSH jobs a b c d
        (integer) 4
        first>
        ["jobs", "d"]
        second>
        "a"
        third>
        ["jobs", ["b", "c"]]
        chained>
        "a"
        late>
        "#,
    );
    cli.time_out("late");
    cli.check("late>\n(nil array)");
    let logged: Vec<_> =
        cli.effects().into_iter().filter(|line| !matches!(&**line, "MULTI" | "EXEC")).collect();
    let plain = [
        "RPUSH jobs a b c d",
        "rpop jobs",
        "LMOVE jobs doing LEFT RIGHT",
        "lpop jobs 2",
        "RPOPLPUSH doing done",
    ];
    assert_eq!(logged, plain);
}

#[test]
fn any_command_that_makes_a_list_wakes_its_waiter() {
    for command in
        ["LPUSH l 1", "LMOVE from l LEFT LEFT", "RENAME from l", "COPY from l", "SORT from STORE l"]
    {
        let mut cli = Cli::new();
        cli.call("RPUSH from 1");
        cli.check("waiter> BLPOP l 0\n> SET l text\nOK\n> DEL l\n(integer) 1\nwaiter>");
        cli.call(command);
        cli.check("waiter>\n[\"l\", \"1\"]\n> EXISTS l\n(integer) 0");
    }
}

#[test]
fn a_move_announces_the_push_then_the_pop_then_the_removal() {
    let mut cli = Cli::new();
    cli.configure(|rules| rules.events = "Elg".parse().unwrap());
    cli.check(
        r#"
        > RPUSH l a
        (integer) 1
        ear> PSUBSCRIBE *
        ["psubscribe", "*", (integer) 1]
        > LMOVE l m LEFT RIGHT
        "a"
        ear>
        ["pmessage", "*", "__keyevent@0__:rpush", "m"]
        ["pmessage", "*", "__keyevent@0__:lpop", "l"]
        ["pmessage", "*", "__keyevent@0__:del", "l"]
        "#,
    );
}
