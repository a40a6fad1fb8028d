pub mod kinds;

use kinds::{check_both_forms, words};

use crate::cli::Cli;

#[test]
fn members_are_added_tested_moved_and_removed() {
    check_both_forms(
        Cli::new,
        r#"
        > SADD s 1 01 1 -0 oak
        (integer) 4
        > SMISMEMBER s 1 0 01 +1
        [(integer) 1, (integer) 0, (integer) 1, (integer) 0]
        > SREM s 01 01 -0 elm
        (integer) 2
        > SMOVE s s oak
        (integer) 1
        > SMOVE s t elm
        (integer) 0
        > SMOVE s t oak
        (integer) 1
        > SET text x
        OK
        > SMOVE s text 1
        (error) WRONGTYPE Operation against a key holding the wrong kind of value
        > SMOVE missing text 1
        (integer) 0
        > SMEMBERS s
        ["1"]
        > SRANDMEMBER s -3
        ["1", "1", "1"]
        > SRANDMEMBER s 3
        ["1"]
        > SRANDMEMBER s 0
        []
        > SPOP s -1
        (error) ERR value is out of range, must be positive
        > SPOP s 0
        []
        > SPOP s
        "1"
        > SPOP s
        (nil)
        > SPOP s 1
        []
        "#,
    );
}

#[test]
fn sets_combine_with_missing_and_repeated_keys() {
    check_both_forms(
        Cli::resp3,
        r#"
        > SADD a 1 2 x
        (integer) 3
        > SADD b 2 3 x
        (integer) 3
        > SADD c 2
        (integer) 1
        > SINTER a b c a
        ~["2"]
        > SINTER a missing
        ~[]
        > SDIFF a b missing
        ~["1"]
        > SDIFF a a
        ~[]
        > SDIFF missing a
        ~[]
        > SUNION c missing c
        ~["2"]
        > SUNIONSTORE a a b
        (integer) 4
        > SINTERCARD 2 a b
        (integer) 3
        > SINTERCARD 2 a b LIMIT 2
        (integer) 2
        > SINTERCARD 3 a b
        (error) ERR Number of keys can't be greater than number of args
        > SINTERCARD 1 a LIMIT -1
        (error) ERR LIMIT can't be negative
        > SET text x
        OK
        > SINTER missing text
        (error) WRONGTYPE Operation against a key holding the wrong kind of value
        > SPOP c 9
        ~["2"]
        "#,
    );
}

#[test]
fn a_replica_loses_the_same_members_to_spop() {
    for (size, command) in [(9, "SPOP s"), (9, "SPOP s 4"), (9, "SPOP s 9"), (3000, "SPOP s 2500")]
    {
        let mut cli = Cli::new();
        cli.call(format!("SADD s {}", (0..size).map(|n| format!("m{n} ")).collect::<String>()));
        let popped = words(&cli.call(command));
        let left = words(&cli.call("SMEMBERS s"));
        assert!(popped.is_disjoint(&left) && popped.len() + left.len() == size, "{command}");
        assert_eq!(words(&cli.replica().call("SMEMBERS s")), left, "{command}");
    }
}
