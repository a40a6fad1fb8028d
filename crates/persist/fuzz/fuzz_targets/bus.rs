//! Any bytes are a message of the cluster bus or are refused, and so is any text as nodes.conf.
#![no_main]

use shardwell_cluster::{Message, View};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    check_messages(bytes);
    check_messages(&framed(bytes));
    if let Ok(view) = View::from_file(&String::from_utf8_lossy(bytes), false) {
        View::from_file(&view.to_file(), false).expect("what was written can be read");
    }
});

fn check_messages(mut bytes: &[u8]) {
    while let Ok(Some(message)) = Message::decode(&mut bytes) {
        assert_eq!(Message::decode(&mut &message.encode()[..]), Ok(Some(message)));
    }
}

/// Puts the input behind a valid header, which a search would take long to find. Its first bytes
/// become the kind and the counts of gossip entries and extensions.
fn framed(bytes: &[u8]) -> Vec<u8> {
    let [kind, rumors, extensions, body @ ..] = bytes else { return Vec::new() };
    let mut message = vec![0; 2256];
    message[..4].copy_from_slice(b"RCmb");
    message[4..8].copy_from_slice(&(2256 + body.len() as u32).to_be_bytes());
    message[40..80].fill(b'a');
    for (at, byte) in [(9, 1), (13, *kind), (15, *rumors), (2215, *extensions), (2253, 4)] {
        message[at] = byte;
    }
    message.extend(body);
    message
}
