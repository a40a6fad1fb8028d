use crate::cli::Cli;
use crate::set::kinds::check_both_forms;

#[test]
fn places_have_the_scores_and_distances_that_redis_gives_them() {
    check_both_forms(
        Cli::new,
        r#"
        > GEOADD ports 10.7522 59.9139 oslo -70.6693 -33.4489 santiago 180 85.05112878 corner
        (integer) 3
        > ZRANGE ports 0 -1 WITHSCORES
        ["santiago", "861179307100346", "oslo", "3684363714920782", "corner", "13510798882111488"]
        > GEOPOS ports santiago nowhere corner
        [["-70.66930085420609", "-33.44889901208547"], (nil array), ["180", "85.05112878"]]
        > GEOHASH ports oslo nowhere
        ["u4xsudvxb20", (nil)]
        > GEODIST ports oslo santiago mi
        "7912.7745"
        > GEODIST ports oslo nowhere
        (nil)
        > GEODIST ports oslo oslo yards
        (error) ERR unsupported unit provided. please use M, KM, FT, MI
        > GEOADD ports XX CH 10 59 oslo 1 1 new
        (integer) 1
        > GEOADD ports 1 86 north
        (error) ERR invalid longitude,latitude pair 1.000000,86.000000
        > GEOADD ports NX XX 1 1 new
        (error) ERR syntax error
        "#,
    );
}

#[test]
fn searches_reach_across_the_date_line() {
    check_both_forms(
        Cli::resp3,
        r#"
        > GEOADD sea 178.44 -18.14 suva -175.2 -21.14 tonga -171.77 -13.83 apia 174.76 -36.85 auckland
        (integer) 4
        > GEOSEARCH sea FROMMEMBER suva BYRADIUS 1200 km DESC WITHDIST
        [["apia", "1150.9812"], ["tonga", "745.0048"], ["suva", "0.0000"]]
        > GEOSEARCH sea FROMLONLAT -179 -20 BYBOX 1000 500 km ASC
        ["suva", "tonga"]
        > GEORADIUS sea 180 -20 inf m COUNT 1 WITHCOORD WITHHASH
        [["suva", (integer) 3355223390175372, [(double) 178.4399977326393, (double) -18.139999389891514]]]
        > GEORADIUSBYMEMBER sea apia 0 m
        ["apia"]
        > GEOSEARCHSTORE near sea FROMMEMBER apia BYRADIUS 900 km STOREDIST
        (integer) 2
        > ZCOUNT near 891 892
        (integer) 0
        "#,
    );
}

#[test]
fn a_bad_search_is_explained() {
    Cli::new().check(
        r#"
        > GEOADD g 1 1 a
        (integer) 1
        > GEOSEARCH g FROMMEMBER b BYRADIUS 1 m
        (error) ERR could not decode requested zset member
        > GEOSEARCH missing FROMMEMBER b BYRADIUS 1 m
        []
        > GEOSEARCH g FROMMEMBER a FROMLONLAT 1 1 BYRADIUS 1 m
        (error) ERR syntax error
        > GEOSEARCH g FROMMEMBER a BYRADIUS 1 m BYBOX 1 1 m
        (error) ERR syntax error
        > GEOSEARCH g FROMMEMBER a ASC ASC ASC
        (error) ERR exactly one of BYRADIUS and BYBOX can be specified for GEOSEARCH
        > GEOSEARCH g BYBOX 1 1 m ASC
        (error) ERR exactly one of FROMMEMBER or FROMLONLAT can be specified for GEOSEARCH
        > GEOSEARCH g FROMMEMBER a BYBOX 1 -1 m
        (error) ERR height or width cannot be negative
        > GEORADIUS g 1 1 far m
        (error) ERR need numeric radius
        > GEORADIUS g 1 1 1 m COUNT 0
        (error) ERR COUNT must be > 0
        > GEORADIUS g 1 1 1 m ANY
        (error) ERR the ANY argument requires COUNT argument
        > GEORADIUS g 1 1 1 m WITHHASH STORE out
        (error) ERR STORE option in GEORADIUS is not compatible with WITHDIST, WITHHASH and WITHCOORD options
        > GEORADIUS_RO g 1 1 1 m STORE out
        (error) ERR syntax error
        "#,
    );
}

#[test]
fn an_unsorted_search_starts_at_its_centre() {
    Cli::new().check(
        r#"
        > GEOADD spots 10 50 centre -10 50 west 10 -5 south
        (integer) 3
        > GEOSEARCH spots FROMMEMBER centre BYRADIUS 7000 km
        ["centre", "south", "west"]
        > GEOSEARCH spots FROMMEMBER west BYRADIUS 7000 km COUNT 1 ANY
        ["west"]
        "#,
    );
}

#[test]
fn a_stored_search_is_logged_as_its_result() {
    let mut cli = Cli::new();
    cli.call("GEOADD places 13 38 p 15 37 q");
    cli.call("GEOSEARCHSTORE near places FROMLONLAT 14 37 BYRADIUS 500 km COUNT 1 ANY STOREDIST");
    let mut replica = cli.replica();
    assert_eq!(replica.call("ZRANGE near 0 9 WITHSCORES"), cli.call("ZRANGE near 0 9 WITHSCORES"));
    cli.call("GEORADIUS places 13 38 1 km STORE near");
    let logged = cli.effects();
    assert!(logged.iter().any(|line| line.starts_with("ZADD near ")), "{logged:?}");
}

#[test]
fn a_polygon_may_be_concave_and_is_measured_from_its_centre() {
    Cli::new().check(
        r#"
        > GEOADD g 13 38 p 15 37 q 30 30 r
        (integer) 3
        > GEOSEARCH g BYPOLYGON 4 12 36 16 36 16 39 12 39 ASC WITHDIST
        [["p", "103054.2826"], ["q", "105554.0534"]]
        > GEOSEARCH g BYPOLYGON 5 12 36 16 36 14 37 16 39 12 39
        ["p"]
        > GEOSEARCH g BYPOLYGON 4 12 36 16 36 16 39
        (error) ERR GEOSEARCH BYPOLYGON must have at least 3 vertices
        > GEOSEARCH g FROMMEMBER p BYPOLYGON 3 12 36 16 36 16 39
        (error) ERR syntax error
        "#,
    );
}
