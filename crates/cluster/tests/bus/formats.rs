//! The bytes of the bus and the text of nodes.conf.

use crate::world::World;
use shardwell_cluster::*;

fn id(digit: char) -> NodeId {
    NodeId::parse(digit.to_string().repeat(40).as_bytes()).unwrap()
}

fn samples(sender: NodeId, other: NodeId) -> Vec<Message> {
    let slots = SlotSet::from_iter([0, 9, 16383]);
    let header = Header {
        sender,
        flags: Flags::PRIMARY,
        primary: None,
        current_epoch: 7,
        config_epoch: 5,
        slots: slots.clone(),
        offset: 99,
        host: String::new(),
        ports: [7001, 0, 17001],
        cluster_down: false,
        paused: true,
    };
    let rumor = Rumor {
        id: other,
        flags: Flags::REPLICA | Flags::SUSPECTED,
        host: "::1".into(),
        ports: [1, 2, 3],
        ping_sent_secs: 4,
        pong_received_secs: 5,
    };
    let beat = Heartbeat {
        gossip: vec![rumor],
        hostname: "eight.ch".into(),
        human_name: "n".into(),
        shard: Some(id('c')),
        forgotten: vec![(id('d'), 60)],
    };
    let bodies = [
        Body::Ping(beat.clone()),
        Body::Pong(beat.clone()),
        Body::Meet(beat),
        Body::Fail(other),
        Body::Publish(Publication {
            sharded: true,
            channel: b"c".into(),
            payload: b"\0\r\n".into(),
        }),
        Body::VoteRequest { forced: true },
        Body::Vote,
        Body::Update { owner: other, config_epoch: 9, slots },
        Body::HandoverRequest,
    ];
    bodies.map(|body| Message { header: header.clone(), body }).into()
}

#[test]
fn messages_have_the_layout_of_the_protocol_and_read_back_only_when_whole() {
    let messages = samples(id('a'), id('b'));
    let sizes: Vec<_> = messages.iter().map(|message| message.encode().len() - 2256).collect();
    assert_eq!(sizes, [248, 248, 248, 40, 12, 0, 0, 2096, 0]);
    let ping = messages[0].encode();
    assert_eq!(ping[..16], *b"RCmb\0\0\x09\xc8\0\x01\x1b\x59\0\0\0\x01");
    assert_eq!((&ping[80..82], ping[2127]), (&[1, 2][..], 0x80));
    assert_eq!(ping[2246..2256], *b"\0\0\x42\x69\0\x01\0\x05\0\0");

    for message in messages {
        let bytes = message.encode();
        assert_eq!(Message::decode(&mut &bytes[..bytes.len() - 1]), Ok(None));
        assert_eq!(Message::decode(&mut &bytes[..]), Ok(Some(message)));
    }
}

#[test]
fn an_address_that_would_break_a_line_is_malformed() {
    let mut message = samples(id('a'), id('b')).remove(0);
    message.header.host = "a b\r\n".into();
    assert!(Message::decode(&mut &message.encode()[..]).is_err());
}

#[test]
fn damaged_messages_never_panic_a_node_or_spoil_its_file() {
    let mut world = World::formed(1, 3, 6, 2000).unwrap();
    let messages: Vec<_> = samples(world.id(1), world.id(2)).iter().map(Message::encode).collect();
    let mut node = world.hosts[0].node.take().unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let (mut read, mut refused) = (0, 0);
    for _ in 0..20_000 {
        let mut bytes = random.choice(&messages).unwrap().clone();
        for _ in 0..random.usize(1..4) {
            let at =
                if random.bool() { random.usize(..90) } else { random.usize(2120..bytes.len()) };
            bytes[at] = [0, 1, 0xff, b'a', random.u8(..)][random.usize(..5)];
        }
        match Message::decode(&mut &bytes[..]) {
            Ok(Some(message)) => {
                let link = node.accept("127.0.0.1".into(), "127.0.0.1".into());
                node.receive(link, message);
                node.closed(link);
                node.take_actions();
                read += 1;
            }
            Ok(None) => {}
            Err(_) => refused += 1,
        }
    }
    assert!(read > 1000 && refused > 1000, "{read} read, {refused} refused");
    node.tick();
    View::from_file(&node.view().to_file(), false).unwrap();
}

fn file(text: &str) -> String {
    ['A', 'B', 'C'].iter().fold(text.into(), |text, name| {
        text.replace(&format!("<{name}>"), &id(name.to_ascii_lowercase()).to_string())
    })
}

#[test]
fn a_peers_file_is_read_and_written_back_with_only_the_common_names() {
    let theirs = file(
        "<B> 10.0.0.2:7001@17001,,client-ipv4=1.2.3.4,tls-port=0,shard-id=<C> slave,fail <A> 5 6 3 connected\r\n\
         \r\n\
         <A> ::1:7100@17000,a.test,nodename=a,tcp-port=7000,shard-id=<C> myself,master - 0 0 3 connected \
         0-9 11 [11->-<C>] [12-<-<C>]\r\n\
         <C> 10.0.0.3:7002 master,fail? - 0 0 8 disconnected 12-16383\r\n\
         vars currentEpoch 7 lastVoteEpoch 6",
    );
    let ours = file(
        "<A> ::1:7000@17000,a.test,nodename=a,tls-port=7100,shard-id=<C> myself,master - 0 0 3 connected \
         0-9 11 [11->-<C>] [12-<-<C>]\n\
         <B> 10.0.0.2:7001@17001,,tls-port=0,shard-id=<C> slave,fail <A> 0 0 3 disconnected\n\
         <C> 10.0.0.3:7002@17002,,tls-port=0,shard-id=<C> master - 0 0 8 connected 12-16383\n\
         vars currentEpoch 8 lastVoteEpoch 6\n",
    );
    assert_eq!(View::from_file(&theirs, false).unwrap().to_file(), ours);
    assert_eq!(View::from_file(&ours, true).unwrap().to_file(), ours);
}

#[test]
fn a_damaged_file_is_refused_with_its_line() {
    let first = "<A> :7000@17000 myself,master - 0 0 1 connected 0-9\n";
    for (second, message) in [
        ("<B> :1@2 master - 0 0", "line 2 has too few fields"),
        ("<B> :1@2 master - 0 0 1 connected 9", "line 2 has a slot that another node owns"),
        ("<B> :1@2 master - 0 0 1 connected 16384", "line 2 has an invalid slot"),
        ("<B> :70000@2 master - 0 0 1 connected", "line 2 has an invalid port"),
        ("<A> :1@2 master - 0 0 1 connected", "line 2 has a repeated node id"),
        ("vars currentEpoch", "line 2 has a variable without a value"),
    ] {
        let error = View::from_file(&file(&format!("{first}{second}")), false).unwrap_err();
        assert_eq!(error.to_string(), message);
    }
    assert_eq!(View::from_file("vars", false).unwrap_err(), BadNodesFile::NoMyself);
}
