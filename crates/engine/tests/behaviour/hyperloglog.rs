use crate::cli::Cli;

#[test]
fn a_sketch_has_redis_bytes_and_keeps_its_ttl() {
    Cli::new().check(r#"
        > PFADD h
        (integer) 1
        > GET h
        "HYLL\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x80\x7f\xff"
        > EXPIRE h 100
        (integer) 1
        > PFADD h a b c "a longer element"
        (integer) 1
        > PFADD h a
        (integer) 0
        > PFCOUNT h
        (integer) 4
        > GET h
        "HYLL\x01\x00\x00\x00\x04\x00\x00\x00\x00\x00\x00\x00C\xf4\x80\\\xfd\x80P\xb1\x84K\xfb\x80BZ"
        > PFDEBUG DECODE h
        "Z:1013 v:1,1 Z:7422 v:1,1 Z:4274 v:2,1 Z:3068 v:1,1 Z:603"
        > PFADD i c d
        (integer) 1
        > PFCOUNT h i none
        (integer) 5
        > PFDEBUG TODENSE i
        (integer) 1
        > PFMERGE h i
        OK
        > PFDEBUG ENCODING h
        dense
        > PFCOUNT h
        (integer) 5
        > TTL h
        (integer) 100
        > PFSELFTEST
        OK
        "#);
}

#[test]
fn estimates_are_those_of_redis_in_both_encodings() {
    let mut cli = Cli::new();
    for (count, estimate, encoding) in [
        (100, 100, "sparse"),
        (1500, 1512, "sparse"),
        (2000, 2007, "dense"),
        (50000, 50354, "dense"),
    ] {
        let elements: Vec<_> = (0..count).map(|number| number.to_string()).collect();
        elements
            .chunks(1000)
            .for_each(|some| drop(cli.call(format!("PFADD h {}", some.join(" ")))));
        cli.check(&format!("> PFCOUNT h\n(integer) {estimate}\n> PFDEBUG ENCODING h\n{encoding}"));
    }
}

#[test]
fn every_command_refuses_a_damaged_sketch_and_leaves_it_alone() {
    let header = |encoding| [b"HYLL", &[encoding][..], &[0; 10], &[0x80]].concat();
    for (value, error) in [
        (b"12".to_vec(), "WRONGTYPE Key is not a valid HyperLogLog"),
        (header(0), "WRONGTYPE Key is not a valid HyperLogLog"),
        (header(2), "WRONGTYPE Key is not a valid HyperLogLog"),
        (header(1), "INVALIDOBJ Corrupted HLL"),
        ([header(1), vec![0x41]].concat(), "INVALIDOBJ Corrupted HLL"),
    ] {
        let mut cli = Cli::new();
        cli.raw(&[b"SET", b"h", &value]);
        let before = cli.call("GET h");
        for command in [
            "PFADD h a",
            "PFCOUNT h",
            "PFCOUNT h h",
            "PFMERGE h",
            "PFMERGE new h",
            "PFDEBUG GETREG h",
        ] {
            cli.check(&format!(
                "> {command}\n(error) {error}...\n> GET h\n{before}\n> DBSIZE\n(integer) 1"
            ));
        }
    }
}
