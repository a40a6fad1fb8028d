use shardwell_rig::{Content, Generator, Peer, wait_until};

#[test]
#[ignore = "needs a peer"]
fn a_redis_replica_has_the_content_of_its_primary() {
    let primary = Peer::Redis74.start("--hz 500 --repl-diskless-sync-delay 0");
    let replica = Peer::Redis74.start(&format!("--replicaof 127.0.0.1 {}", primary.port()));
    let (mut writer, mut reader) = (primary.client(), replica.client());
    wait_until("the link is up", || reader.info("master_link_status").unwrap() == "up");

    let mut generator = Generator::new(1).blocking(true).random(true).scripts(true);
    for _ in 0..30 {
        writer.commands(&generator.batch(500));
        // Outlasts the generator's short TTLs.
        std::thread::sleep(std::time::Duration::from_millis(50));
        writer.must("SET mark 1");
        assert_eq!(writer.call("WAIT 1 0"), 1);
        let read = |client| Content::read(client).without_group_state();
        read(&mut writer).assert_same(&read(&mut reader));
    }
}

#[test]
#[ignore = "needs a peer"]
fn every_kind_of_change_shows_in_the_content() {
    let server = Peer::Redis74.start("");
    let mut client = server.client();
    for change in [
        "HSET h f v",
        "HEXPIRE h 1000 FIELDS 1 f",
        "EXPIRE h 1000",
        "MOVE h 15",
        "XADD s 1 f v",
        "XGROUP CREATE s g 0",
        "XGROUP CREATECONSUMER s g c",
        "XREADGROUP GROUP g c STREAMS s >",
        "XCLAIM s g c 0 1",
    ] {
        let before = Content::read(&mut client);
        client.must(change);
        assert!(!Content::read(&mut client).differences(&before).is_empty(), "{change}");
    }
}
