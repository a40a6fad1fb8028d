//! The event loop, as clients see it.

use shardwell_rig::{Launch, Server, Value, encode, wait_until, words};
use std::io::Read;
use std::net::Shutdown;
use std::time::Duration;

const BINARY: &str = env!("CARGO_BIN_EXE_shardwell");

fn start(flags: &str) -> Server {
    Server::start(BINARY, &format!("--shards 3 --spread-connections yes {flags}"))
}

#[test]
fn malformed_input_closes_only_its_own_connection_after_the_earlier_replies() {
    let server = start("");
    let mut bystander = server.client();
    for frame in
        ["*x\r\n", "*1\r\n$-5\r\n", "*1\r\n+PING\r\n", "GET 'open\r\n", &"A".repeat(70_000)]
    {
        let mut client = server.client();
        client.send_raw(format!("MSET a 1 b 2 c 3\r\nGET b\r\n{frame}").as_bytes());
        assert_eq!(client.read(), "OK");
        assert_eq!(client.read(), "2");
        assert!(client.read().is_error("ERR Protocol error"), "{frame:.20}");
        assert!(client.is_closed());
    }
    assert_eq!(bystander.call("PING"), "PONG");
}

#[test]
fn an_http_request_runs_nothing() {
    let server = start("");
    let mut browser = server.client();
    browser.send_raw(b"POST / HTTP/1.1\r\nHost: cache\r\n\r\nSET planted 1\r\n");
    assert!(browser.is_closed());
    assert_eq!(server.client().call("EXISTS planted"), 0);
}

#[test]
fn many_clients_at_once_get_their_own_replies_with_and_without_io_uring() {
    for choice in ["yes", "no"] {
        let server = start(&format!("--io-uring {choice}"));
        let mut clients: Vec<_> = (0..100).map(|_| server.client()).collect();
        for round in 0..20 {
            // The sizes straddle what one short read or one staged reply holds.
            let value = |client: usize| client.to_string().repeat(1 + client * round * 3);
            for (index, client) in clients.iter_mut().enumerate() {
                client.send_raw(
                    format!("SET k{index} {}\r\nGET k{index}\r\n", value(index)).as_bytes(),
                );
            }
            for (index, client) in clients.iter_mut().enumerate() {
                assert_eq!(client.read(), "OK");
                assert!(client.read().text() == value(index), "io-uring {choice}");
            }
        }
    }
}

#[test]
fn a_long_run_of_gets_is_answered_and_counted_like_single_ones() {
    let server = start("");
    let mut client = server.client();
    client.pipeline([
        "SET text v",
        "SET int 7",
        "RPUSH list v",
        "SET due v PXAT 1",
        "CONFIG RESETSTAT",
    ]);
    let gets = ["text", "int", "absent", "list", "due"].map(|key| format!("GET {key}"));
    for replies in client.pipeline(gets.iter().cycle().take(500)).chunks(gets.len()) {
        assert_eq!(replies[..2], ["v", "7"]);
        assert!(replies[2].is_null() && replies[3].is_error("WRONGTYPE") && replies[4].is_null());
    }
    assert_eq!((client.info_int("keyspace_hits"), client.info_int("keyspace_misses")), (300, 200));
    assert!(client.call("INFO commandstats").text().contains("cmdstat_get:calls=500,"));
}

#[test]
fn requests_may_be_split_anywhere() {
    let server = start("");
    let mut client = server.client();
    for len in [3, 20_000, 70_000, 3_000_000] {
        let value: Vec<u8> = (0..len).map(|i| b"\r\n$*x"[i % 5]).collect();
        let bytes =
            [encode(&[b"SET".to_vec(), b"k".to_vec(), value.clone()]), b"GET k\r\n".to_vec()]
                .concat()
                .repeat(2);
        for piece in bytes.chunks(len / 7 + 1) {
            client.send_raw(piece);
        }
        for _ in 0..2 {
            assert_eq!(client.read(), "OK");
            assert!(client.read().bytes() == value);
        }
    }
}

#[test]
fn a_value_that_keeps_its_requests_buffer_shows_only_its_own_bytes() {
    let primary = start("");
    let replica = start(&format!("--replicaof 127.0.0.1 {}", primary.port()));
    let (mut client, mut reader) = (primary.client(), replica.client());
    wait_until("the replica is in step", || client.call("WAIT 1 100") == 1);
    for len in [65_536, 200_000, 1 << 20, 9_000_000] {
        let value: Vec<u8> = (0..len).map(|i| (i % 251) as u8).collect();
        let set = encode(&[&b"SET"[..], b"k", &value, b"EX", b"100"]);
        client.send_raw(&[&set[..], b"MEMORY USAGE k\r\nCOPY k twin REPLACE\r\n"].concat());
        assert_eq!(client.read(), "OK");
        assert!(client.read().int() < len * 13 / 10);
        assert_eq!(client.read(), 1);
        client.must("APPEND k end");
        client.send_raw(&encode(&[&b"SET"[..], b"alone", &value]));
        assert_eq!(client.read(), "OK");
        client.must("SETRANGE alone 0 start");
        assert_eq!(client.call("WAIT 1 0"), 1);
        for client in [&mut client, &mut reader] {
            assert!(client.call("GET twin").bytes() == value);
            assert!(client.call("GET k").bytes() == [&value[..], b"end"].concat());
            assert!(client.call("GET alone").bytes() == [b"start", &value[5..]].concat());
        }
    }
}

#[test]
fn long_requests_from_many_clients_at_once_stay_apart() {
    let server = start("");
    let mut clients: Vec<_> = (0..8).map(|_| server.client()).collect();
    let value = |client: usize| vec![b'a' + client as u8; 10_000 << client];
    let request = |client: usize| {
        let (key, value) = (client.to_string().into_bytes(), value(client));
        [encode(&[&b"SET"[..], &key, &value]), encode(&[&b"MSET"[..], b"x", &value, &key, &value])]
            .concat()
    };
    let requests: Vec<_> = (0..clients.len()).map(request).collect();
    for piece in 0..10 {
        for (client, bytes) in clients.iter_mut().zip(&requests) {
            client.send_raw(&bytes[bytes.len() * piece / 10..bytes.len() * (piece + 1) / 10]);
        }
    }
    for (index, client) in clients.iter_mut().enumerate() {
        assert_eq!([client.read(), client.read()], ["OK", "OK"]);
        assert!(client.call(format!("GET {index}")).bytes() == value(index));
    }
}

#[test]
fn a_declared_length_costs_nothing_until_its_bytes_arrive() {
    let server = start("--maxmemory 8mb --maxmemory-policy allkeys-lru");
    let (mut client, mut boaster) = (server.client(), server.client());
    client.must("SET k v");
    boaster.send_raw(b"*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$500000000\r\nabc");
    wait_until("the header has been read", || {
        client.call("CLIENT LIST").text().contains("qbuf=35")
    });
    assert_eq!(client.call("SET j v"), "OK");
    assert_eq!(client.call("DBSIZE"), 2);
    assert!(client.info_int("used_memory") < 8 << 20);
}

#[test]
fn a_client_may_write_a_long_pipeline_before_it_reads() {
    let server = start("");
    let (mut client, mut other) = (server.client(), server.client());
    client.must(format!("SET k {}", "v".repeat(2000)));
    client.send_raw(&encode(&words("GET k")).repeat(40_000));
    assert!(other.info_int("used_memory") < 32 << 20);
    assert!((0..40_000).all(|_| client.read().bytes().len() == 2000));
}

#[test]
fn requests_that_arrived_before_a_hang_up_still_run() {
    let server = start("");
    let mut client = server.client();
    client.send_raw(&b"INCR n\r\n".repeat(30_000));
    client.stream().get_ref().shutdown(Shutdown::Write).unwrap();
    assert!((1..=30_000).all(|n| client.read() == n));
    assert!(client.is_closed());
}

#[test]
fn requests_behind_a_save_run_although_the_client_has_hung_up() {
    let server = start("--rdb-key-save-delay 30000");
    let mut client = server.client();
    client.send_raw(b"SET a 1\r\nSAVE\r\nINCR a\r\nSAVE\r\nBLPOP jobs 0\r\nINCR a\r\n");
    client.stream().get_ref().shutdown(Shutdown::Write).unwrap();
    assert_eq!([client.read(), client.read()], ["OK", "OK"]);
    assert_eq!(client.read(), 2);
    assert_eq!(client.read(), "OK");
    assert!(client.is_closed());
    assert_eq!(server.client().call("GET a"), "2");
}

#[test]
fn each_limit_closes_the_connection_that_is_over_it() {
    let server = start(
        "--client-query-buffer-limit 1mb --client-output-buffer-limit 'pubsub 1mb 0 0' --maxclients 3",
    );
    let mut admin = server.client();
    wait_until("the start-up probe has gone", || admin.info_int("connected_clients") == 1);
    let (mut talker, mut deaf) = (server.client(), server.client());
    deaf.must("SUBSCRIBE news");
    assert!(server.client().read().is_error("ERR max number of clients"));

    talker.send_raw(format!("*2\r\n$3\r\nGET\r\n$9000000\r\n{}", "k".repeat(1 << 20)).as_bytes());
    assert!(talker.is_closed());
    let publish = format!("PUBLISH news {}", "m".repeat(60_000));
    wait_until("the deaf subscriber is dropped", || admin.call(&publish) == 0);
    assert_eq!(admin.info_int("connected_clients"), 1);
}

#[test]
fn maxmemory_clients_closes_the_client_that_holds_most_and_spares_the_keys() {
    let server = start("--maxmemory-clients 2mb");
    let (mut admin, mut hog) = (server.client(), server.client());
    admin.must("SETRANGE big 1000000 x");
    hog.send_raw(&b"GET big\r\n".repeat(50));
    wait_until("the client is evicted", || admin.info_int("evicted_clients") == 1);
    assert_eq!(admin.call("STRLEN big"), 1_000_001);
}

#[test]
fn silent_clients_time_out_unless_they_wait_for_something() {
    let server = start("--timeout 1");
    let (mut blocked, mut reader) = (server.client(), server.client());
    blocked.send("BLPOP jobs other 0");
    reader.must("SETRANGE long 100000000 x");
    reader.send("GET long");
    let (mut silent, mut piece) = (server.client(), vec![0; 2 << 20]);
    silent.stream().get_ref().set_nonblocking(true).unwrap();
    let mut unread = "$100000001\r\n\r\n".len() + 100_000_001;
    while !silent.stream().read(&mut [0]).is_ok_and(|count| count == 0) {
        reader.stream().read_exact(&mut piece).unwrap();
        unread -= piece.len();
        std::thread::sleep(Duration::from_millis(100));
    }
    let rest = std::io::copy(&mut reader.stream().take(unread as u64), &mut std::io::sink());
    assert_eq!(rest.unwrap(), unread as u64);

    let mut boss = server.client();
    boss.must("RPUSH jobs one");
    assert_eq!(blocked.read(), ["jobs", "one"]);
    let clients = boss.call("CLIENT LIST");
    let worker = clients.text().lines().find(|line| line.contains("cmd=blpop")).map(str::to_owned);
    assert!(worker.is_some_and(|line| line.contains(" idle=0 ")), "{clients:?}");
}

#[test]
fn a_waiter_times_out_or_leaves_without_taking_anything() {
    let server = start("");
    let (mut admin, mut leaver) = (server.client(), server.client());
    assert!(admin.call("BLMOVE a b LEFT LEFT 0.01").is_null());
    leaver.send("BLMOVE a b LEFT LEFT 0");
    wait_until("it blocks", || admin.info_int("blocked_clients") == 1);
    drop(leaver);
    wait_until("it has left", || admin.info_int("blocked_clients") == 0);
    assert_eq!(admin.pipeline(["RPUSH a x", "LLEN a", "LLEN b"]), [1, 1, 0]);
}

#[test]
fn running_out_of_descriptors_is_survived() {
    let server = Launch::new(BINARY).flags("--shards 1").start();
    let mut admin = server.client();
    let limited = std::process::Command::new("prlimit")
        .args(["--nofile=40:40", "--pid", &server.pid().to_string()])
        .status();
    assert!(limited.unwrap().success());
    let mut crowd: Vec<_> = (0..60).map(|_| server.client()).collect();
    wait_until("accepting fails", || server.log().contains("Cannot accept"));
    assert_eq!(admin.call("PING"), "PONG");
    let mut last = crowd.pop().unwrap();
    drop(crowd);
    assert_eq!(last.call("PING"), "PONG");
}

#[test]
fn a_few_keys_in_every_database_fit_in_a_small_address_space() {
    let server = Launch::new(BINARY).wrapper("prlimit --as=2147483648").flags("--shards 7").start();
    let mut client = server.client();
    for db in 0..16 {
        client.must(format!("SELECT {db}"));
        client.must((0..50).fold("MSET".to_owned(), |line, key| format!("{line} {key} v")));
    }
    assert_eq!(client.call("DBSIZE"), 50);
}

#[test]
fn writes_over_several_shards_are_atomic_on_real_threads() {
    for flags in ["--spread-connections yes", "--pin-threads no"] {
        let server = Server::start(BINARY, &format!("--shards 4 {flags}"));
        let work = |mut client: shardwell_rig::Client, id: usize| {
            for round in 0..150 {
                let write = match round % 3 {
                    0 => format!("MSET a {id} b {id} c {id} d {id} e {id}"),
                    1 => format!(
                        "EVAL \"for _, k in ipairs{{'a','b','c','d','e'}} do redis.call('SET', k, {round}) end\" 0"
                    ),
                    _ => format!("CONFIG SET lfu-log-factor {round}"),
                };
                let replies: Vec<Value> = client.pipeline([&write, "INCR total", "MGET e d c b a"]);
                assert!(
                    replies[2].items().windows(2).all(|pair| pair[0] == pair[1]),
                    "{:?}",
                    replies[2]
                );
            }
        };
        std::thread::scope(|scope| {
            (0..6)
                .map(|id| (server.client(), id))
                .for_each(|(client, id)| drop(scope.spawn(move || work(client, id))))
        });
        assert_eq!(server.client().call("GET total"), "900");
    }
}

#[test]
fn signals_stop_the_server_cleanly() {
    for signal in ["TERM", "INT"] {
        let mut server = start("");
        server.signal(signal);
        assert!(server.wait_exit().success());
    }
}

#[test]
fn a_consumer_waiting_on_several_streams_is_told_when_one_expires() {
    let server = start("");
    let (mut consumer, mut client) = (server.client(), server.client());
    for stream in ["a", "b", "c"] {
        client.must(format!("XGROUP CREATE {stream} g $ MKSTREAM"));
    }
    consumer.send("XREADGROUP GROUP g ann BLOCK 0 STREAMS a b c > > >");
    wait_until("the consumer waits", || client.info_int("blocked_clients") == 1);
    client.must("PEXPIRE b 20");
    assert!(consumer.read().is_error("NOGROUP"));
}

#[test]
fn each_of_many_listeners_gets_every_message_in_order() {
    let server = start("");
    let mut listeners: Vec<_> = (0..200).map(|_| server.client()).collect();
    listeners.iter_mut().for_each(|listener| drop(listener.must("SUBSCRIBE news")));
    let messages: Vec<_> =
        (0..60).map(|n| n.to_string().repeat(if n == 25 { 20_000 } else { 1 })).collect();
    let mut publisher = server.client();
    for some in messages.chunks(7) {
        let counts = publisher.pipeline(some.iter().map(|text| format!("PUBLISH news {text}")));
        assert!(counts.iter().all(|count| *count == 200));
    }
    for listener in &mut listeners {
        messages.iter().for_each(|text| assert_eq!(listener.read()[2].text(), *text));
    }
}
