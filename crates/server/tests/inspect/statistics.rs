use std::io::{Read, Write};
use std::net::TcpStream;

use shardwell_rig::{Client, free_port, wait_until};

use crate::start;

fn fill(client: &mut Client, prefix: &str, count: usize, options: &str) {
    client.pipeline((0..count).map(|n| format!("SET {prefix}:{n} value {options}")));
}

/// One `name=value` of an INFO line.
fn part(client: &mut Client, field: &str, name: &str) -> f64 {
    let line = client.info(field).unwrap_or_else(|| panic!("INFO has no {field}"));
    let value = line.split(',').find_map(|part| part.strip_prefix(name)?.strip_prefix('='));
    value.and_then(|value| value.parse().ok()).unwrap_or_else(|| panic!("no {name} in {line}"))
}

#[test]
fn info_counts_the_work_of_every_thread_until_it_is_reset() {
    let server = start("");
    let mut client = server.client();
    for n in 0..8 {
        fill(&mut server.client(), &format!("user{n}"), 50, "EX 1000");
    }
    client.pipeline(["SET user0:0 forever", "GET user0:0", "GET none", "INCR user0:0", "GET"]);

    assert_eq!(part(&mut client, "db0", "keys"), 400.0);
    assert_eq!(part(&mut client, "db0", "expires"), 399.0);
    assert!((900e3..=1000e3).contains(&part(&mut client, "db0", "avg_ttl")));
    assert_eq!(part(&mut client, "cmdstat_set", "calls"), 401.0);
    assert_eq!(part(&mut client, "cmdstat_get", "rejected_calls"), 1.0);
    assert_eq!(part(&mut client, "cmdstat_incr", "failed_calls"), 1.0);
    assert_eq!(part(&mut client, "errorstat_ERR", "count"), 2.0);
    assert!(part(&mut client, "latency_percentiles_usec_set", "p99.9") > 0.0);
    for field in ["keyspace_hits", "keyspace_misses", "ttl_overwrites"] {
        assert_eq!(client.info_int(field), 1, "{field}");
    }
    let keys = (0..4).map(|shard| part(&mut client, &format!("shard{shard}"), "keys"));
    assert_eq!(keys.sum::<f64>(), 400.0);

    client.must("CONFIG RESETSTAT");
    for field in ["cmdstat_set", "errorstat_ERR", "latency_percentiles_usec_set"] {
        assert_eq!(client.info(field), None);
    }
    assert_eq!(client.info_int("ttl_overwrites"), 0);
}

#[test]
fn a_hot_key_shows_as_a_hot_shard() {
    let server = start("");
    let mut client = server.client();
    client.pipeline(["INCR hot"; 1000]);
    let commands = (0..4).map(|shard| part(&mut client, &format!("shard{shard}"), "commands"));
    assert_eq!(commands.filter(|commands| *commands >= 1000.0).count(), 1);
}

#[test]
fn slow_commands_are_logged_and_reach_the_latency_monitor() {
    let server = start("--slowlog-log-slower-than 200000 --latency-monitor-threshold 200");
    let mut client = server.client();
    client.pipeline(["CLIENT SETNAME sleeper", "DEBUG SLEEP 0.21"]);
    let entry = &client.call("SLOWLOG GET 1")[0];
    assert!(entry[2].int() >= 210_000);
    assert_eq!(entry[3], ["DEBUG", "SLEEP", "0.21"]);
    assert_eq!(entry[5], "sleeper");
    assert!(client.call("LATENCY HISTORY command")[0][1].int() >= 210);
    assert_eq!(client.call("LATENCY LATEST")[0][0], "command");
    assert!(client.call("LATENCY GRAPH command").text().contains("####"));
    assert_eq!(*client.call("LATENCY HISTOGRAM debug").field("debug").field("calls"), 1);
    assert_eq!(client.call("LATENCY RESET command"), 1);
}

#[test]
fn every_slow_call_of_a_fast_command_is_logged() {
    let server = start("--slowlog-log-slower-than 1000");
    let mut client = server.client();
    let members: Vec<_> = (0..20_000).map(|member| member.to_string()).collect();
    let add = format!("SADD set {}", members.join(" "));
    // The second and third have short arguments, and the third a short reply too.
    let slow = [add.as_str(), "SPOP set 19999", "SETBIT bits 400000000 1"];
    for _ in 0..3 {
        client.pipeline(slow);
        client.must("DEL set bits");
    }
    let log = client.call("SLOWLOG GET -1");
    for name in ["SADD", "SPOP", "SETBIT"] {
        assert_eq!(log.items().iter().filter(|entry| entry[3][0] == name).count(), 3, "{name}");
    }
}

#[test]
fn passwords_stay_out_of_slowlog_and_monitor() {
    let server = start("--slowlog-log-slower-than 0");
    let (mut client, mut monitor) = (server.client(), server.client());
    monitor.must("MONITOR");
    client.pipeline([
        "AUTH hunter2",
        "AUTH ada hunter2",
        "HELLO 2 SETNAME auth AUTH ada hunter2",
        "HELLO 9 AUTH ada hunter2",
        "ACL SETUSER ada >hunter2",
        "CONFIG SET other 1 masterauth hunter2",
        "MIGRATE host port key 0 1 AUTH2 ada hunter2 KEYS",
        "ECHO done",
    ]);
    let mut seen = format!("{:?}", client.call("SLOWLOG GET -1"));
    assert!(seen.contains("masterauth") && seen.contains("(redacted)"), "{seen}");
    while !seen.ends_with("\"done\"") {
        seen += &monitor.read().text();
    }
    assert!(seen.contains("\"AUTH\" \"(redacted)\"") && !seen.contains("hunter2"), "{seen}");
}

#[test]
fn the_ttl_report_finds_the_keys_that_never_expire() {
    let server = start("");
    let mut client = server.client();
    assert_eq!(client.call("MEMORY TTL-REPORT").items().len(), 0);
    fill(&mut client, "session", 3000, "EX 1000");
    fill(&mut client, "session", 750, "");
    fill(&mut client, "cart", 1000, "");

    let report = client.call("MEMORY TTL-REPORT");
    for (row, expected) in
        report.items().iter().zip([("session:*", 3000, "0.25"), ("cart:*", 1000, "1")])
    {
        assert_eq!(*row.field("pattern"), expected.0);
        assert_eq!(*row.field("keys"), expected.1);
        assert_eq!(*row.field("share-without-ttl"), expected.2);
    }
    assert_eq!(report.items().len(), 2);
    let estimate = client.call("MEMORY TTL-REPORT SAMPLES 1000")[0].field("keys").int();
    assert!((2600..3400).contains(&estimate), "{estimate}");
    assert!(client.call("MEMORY TTL-REPORT SAMPLES 0").is_error("ERR value is out of range"));
}

#[test]
fn memory_usage_and_stats_follow_the_data() {
    let server = start("");
    let mut client = server.client();
    client.must("SETRANGE big 999999 x");
    assert!((1_000_000..2_200_000).contains(&client.call("MEMORY USAGE big").int()));
    let stats = client.call("MEMORY STATS");
    assert_eq!(*stats.field("keys.count"), 1);
    assert!(stats.field("dataset.bytes").int() >= 1_000_000);
    client.must("DEL big");
    assert!(client.info_int("used_memory_peak") > client.info_int("used_memory") + 900_000);
}

fn http(port: u16, request: &str) -> String {
    let (mut stream, mut response) =
        (TcpStream::connect(("127.0.0.1", port)).unwrap(), String::new());
    stream.write_all(request.as_bytes()).unwrap();
    stream.read_to_string(&mut response).unwrap();
    response
}

#[test]
fn metrics_and_health_are_served_over_http() {
    let port = free_port();
    let server = start(&format!("--metrics-port {port}"));
    let mut client = server.client();
    fill(&mut client, "user", 100, "");
    client.command(&["EVAL", "return {err='A\"}\\\\ x'}", "0"]);

    let _silent = TcpStream::connect(("127.0.0.1", port)).unwrap();
    let metrics = http(port, "GET /metrics?x=1 HTTP/1.1\r\nHost: test\r\n\r\n");
    for line in [
        "HTTP/1.1 200 OK",
        "shardwell_db_keys{db=\"0\"} 100",
        "shardwell_commands_total{command=\"set\"} 100",
        r#"shardwell_errors_total{code="A___"} 1"#,
    ] {
        assert!(metrics.lines().any(|found| found == line), "no {line} in {metrics}");
    }
    assert_eq!(metrics.matches("\nshardwell_shard_keys{").count(), 4);
    assert!(http(port, "GET /health HTTP/1.0\n\n").ends_with("\r\n\r\nok\n"));
    assert!(http(port, "GET /other HTTP/1.1\r\n\r\n").starts_with("HTTP/1.1 404"));
    assert!(http(port, "POST /metrics HTTP/1.1\r\n\r\n").starts_with("HTTP/1.1 405"));
}

#[test]
fn health_fails_while_a_script_holds_the_shards() {
    let port = free_port();
    let server = start(&format!("--metrics-port {port} --busy-reply-threshold 10"));
    let (mut admin, mut runner) = (server.client(), server.client());
    let health = || http(port, "GET /health HTTP/1.1\r\n\r\n");
    runner.send("EVAL 'while true do end' 0");
    wait_until("the script is busy", || admin.call("PING").is_error("BUSY"));
    assert!(health().starts_with("HTTP/1.1 503") && health().ends_with("busy\n"));
    admin.must("SCRIPT KILL");
    wait_until("the server is healthy", || health().starts_with("HTTP/1.1 200"));
}

#[test]
fn health_fails_while_writes_are_refused_or_a_replica_has_never_synced() {
    let (port, primary) = (free_port(), start(""));
    let server = start(&format!("--metrics-port {port} --replicaof 127.0.0.1 {}", free_port()));
    let health = || http(port, "GET /health HTTP/1.1\r\n\r\n");
    assert!(health().ends_with("unsynced replica\n"));
    server.client().must(format!("REPLICAOF 127.0.0.1 {}", primary.port()));
    wait_until("the replica is healthy", || health().starts_with("HTTP/1.1 200"));

    let mut admin = server.client();
    admin.pipeline(["REPLICAOF NO ONE", "CONFIG SET save '3600 1'"]);
    std::fs::remove_dir_all(server.dir()).unwrap();
    std::fs::write(server.dir(), "").unwrap();
    wait_until("writes are refused", || {
        admin.call("BGSAVE");
        admin.call("SET a 1").is_error("MISCONF")
    });
    assert!(health().starts_with("HTTP/1.1 503") && health().ends_with("cannot save\n"));
}

/// The digests are those that Redis 8.8 gives.
#[test]
fn a_values_digest_is_that_of_redis_in_any_encoding() {
    let cases = [
        ("PING", "0000000000000000000000000000000000000000"),
        ("SET k 12 EX 1000", "83df3a94c43338a2db2a05ddb5dbb794b842c619"),
        ("RPUSH k a 1", "a4b574dfd44a241b7583aa0f4da11ef31ee0b995"),
        ("SADD k a b 1", "e8f32bbb1ad9bf537c8867de4f19fec9e001296d"),
        ("ZADD k 1.5 a 2 b", "445b877af3c3ec83af30529ddbbdda3185172254"),
        ("HSET k a 1 b 2", "6c8f22b3bf510fdcfd6122dd0f908a80e88243bf"),
        ("HSETEX k EX 1000 FIELDS 1 a 1", "ce98eed535a9bd6c62403cf0d79da44325cdc96f"),
        ("XADD k 1-2 a b c d", "c91326109fff2660c660e23ece67f51d0699ee02"),
    ];
    for limit in [128, 0] {
        let limits = ["set-max-listpack", "zset-max-listpack", "hash-max-listpack"]
            .map(|name| format!("--{name}-entries {limit}"));
        let server = start(&format!("--enable-debug-command yes {}", limits.join(" ")));
        let mut client = server.client();
        for (command, digest) in cases {
            client.pipeline(["DEL k", command]);
            assert_eq!(client.call("DEBUG DIGEST-VALUE k")[0], digest, "{command}");
        }
    }
}

#[test]
fn tools_find_what_they_read_in_the_form_that_redis_gives_it() {
    let server = start("--enable-debug-command yes --availability-zone north");
    let mut client = server.client();
    client.must("SET key text");
    let object = client.call("DEBUG OBJECT key").text().to_string();
    assert!(object.starts_with("Value at:0x0 refcount:1 encoding:embstr serializedlength:5 lru:"));
    assert_eq!(client.info("availability_zone").unwrap(), "north");
    assert_eq!(client.call("HELLO 2").items()[14..], ["availability_zone", "north"]);
    fill(&mut client, "user", 1000, "");
    let [used, allocated, active] =
        ["used_memory", "allocator_allocated", "allocator_active"].map(|it| client.info_int(it));
    assert!(0 < used && used <= allocated && allocated <= active);

    let walk = "local cursor, count = '0', 0 repeat local page = redis.call('SCAN', cursor) \
                cursor, count = tostring(tonumber(page[1])), count + #page[2] until cursor == '0' \
                return count";
    assert_eq!(client.command(&["EVAL", walk, "0"]), 1001);
}
