use crate::cli::Cli;

#[test]
fn an_array_has_gaps_and_goes_with_its_last_element() {
    Cli::new().check(
        r#"
        > ARSET a 2 x 12345678 'a longer one'
        (integer) 3
        > ARMSET a 2 y 18446744073709551614 last
        (integer) 1
        > ARGETRANGE a 3 1
        ["12345678", "y", (nil)]
        > ARLEN a
        "18446744073709551615"
        > ARCOUNT a
        (integer) 4
        > ARSCAN a 18446744073709551614 0 LIMIT 2
        [["18446744073709551614", "last"], [(integer) 4, "a longer one"]]
        > ARMSET a 0 never -1 set
        (error) ERR invalid array index
        > ARSET a 18446744073709551614 no room
        (error) ERR array index overflow
        > ARMGET a 0 2
        [(nil), "y"]
        > TYPE a
        array
        > ARDELRANGE a 4 3 2 2
        (integer) 3
        > ARDEL a 0 18446744073709551614
        (integer) 1
        > EXISTS a
        (integer) 0
        "#,
    );
}

#[test]
fn a_ring_keeps_its_newest_elements_in_order_when_its_size_changes() {
    let mut cli = Cli::new();
    cli.check(
        r#"
        > ARRING r 5 a b c d e f g
        (integer) 1
        > ARLASTITEMS r 9
        ["c", "d", "e", "f", "g"]
        > ARRING r 8 h
        (integer) 5
        > ARGETRANGE r 0 5
        ["c", "d", "e", "f", "g", "h"]
        > ARRING r 3 i
        (integer) 0
        > ARLASTITEMS r 9 REV
        ["i", "h", "g"]
        > ARSEEK r 7
        (integer) 1
        > ARINSERT r j
        (integer) 7
        "#,
    );
    let (payload, mut replica) = (cli.call("DUMP r"), cli.replica());
    cli.call(format!("RESTORE r 0 {payload} REPLACE"));
    for copy in [&mut cli, &mut replica] {
        assert_eq!(copy.call("ARNEXT r"), "(integer) 8");
        assert_eq!(copy.call("ARMGET r 0 1 2 7"), r#"["i", "g", "h", "j"]"#);
    }
}

#[test]
fn the_compact_forms_of_redis_are_read_as_the_text_that_was_set() {
    let forms = r"\x00\x01\x0c\x00\x00\x00\x00\x00\x00\x00\x01\x02\x00\x00\x00\x00\x00\x00\xf8\x3f";
    let rest = r"\x02\x02\x00\x00\x00\x00\x00\x00\x00\x80\x03\x03\x03007\x0e\x00";
    let mut cli = Cli::new();
    cli.call(format!(r#"RESTORE a 0 "\x1c\x04\x00{forms}{rest}{}""#, r"\x00".repeat(8)));
    assert_eq!(cli.call("ARGETRANGE a 0 3"), r#"["12", "1.5", "-0.0", "007"]"#);
}

#[test]
fn numbers_are_reduced_and_other_elements_passed_over() {
    Cli::new().check(
        r#"
        > ARSET a 0 0.1 0.2 text 7.9 1e30 0.00001
        (integer) 6
        > AROP a 0 2 SUM
        "0.3"
        > AROP a 9 0 MAX
        "1e+30"
        > AROP a 0 9 MIN
        "1e-05"
        > AROP a 0 9 OR
        (integer) 7
        > AROP a 2 2 SUM
        (nil)
        > AROP a 0 9 MATCH text
        (integer) 1
        "#,
    );
}

#[test]
fn elements_are_searched_by_text_glob_and_regular_expression() {
    Cli::new().check(
        r#"
        > ARSET a 0 alpha Beta-12 'a\d)' gamma
        (integer) 4
        > ARGREP a - + MATCH ph EXACT gamma
        [(integer) 0, (integer) 3]
        > ARGREP a + - GLOB *A* MATCH m AND NOCASE WITHVALUES
        [[(integer) 3, "gamma"]]
        > ARGREP a - + RE '^b[[:alpha:]]+-\d{1,2}$' NOCASE
        [(integer) 1]
        > ARGREP a - + RE '[\d])'
        [(integer) 2]
        > ARGREP a - + RE '(a)\1'
        (error) ERR regular expression backreferences are not supported
        > ARGREP a - + RE '((a{255}){255}){255}'
        (error) ERR invalid regular expression: Out of memory
        "#,
    );
}
