//! One server's side of an episode.

use std::io;

use shardwell_rig::{Client, Command, Server, Value, cursor_position, encode};

pub struct Session {
    pub client: Client,
    subscriber: Option<Client>,
}

impl Session {
    /// Connects, and runs `setup` on an emptied server.
    pub fn open(server: &Server, setup: &[String], notifications: bool) -> Session {
        let mut client = server.client();
        client.must("FLUSHALL");
        for line in setup {
            client.must(line);
        }
        let subscriber = notifications.then(|| {
            let mut subscriber = server.client();
            subscriber.must("PSUBSCRIBE *");
            subscriber
        });
        Session { client, subscriber }
    }

    pub fn pipeline(&mut self, commands: &[&Command]) -> io::Result<Vec<Value>> {
        let wire: Vec<_> = commands.iter().map(|command| encode(command)).collect();
        self.client.try_send_raw(&wire.concat())?;
        commands.iter().map(|_| self.client.try_read()).collect()
    }

    /// Runs one command. A scan is followed to its end, and comes back as one page.
    pub fn run(&mut self, command: &Command) -> io::Result<Value> {
        let mut reply = self.pipeline(&[command])?.remove(0);
        let Some(position) = cursor_position(command) else { return Ok(reply) };
        while let [cursor, Value::Array(found)] = reply.items_mut()
            && *cursor != "0"
        {
            let mut next = command.clone();
            next[position] = cursor.bytes().into();
            let page = self.pipeline(&[&next])?.remove(0);
            *cursor = page[0].clone();
            found.extend_from_slice(page[1].items());
        }
        Ok(reply)
    }

    /// The keyspace notifications since the last call.
    pub fn events(&mut self) -> Vec<String> {
        let Some(subscriber) = &mut self.subscriber else { return Vec::new() };
        self.client.must("PUBLISH end ''");
        let messages = std::iter::repeat_with(|| subscriber.read());
        let describe = |message: Value| format!("{} {}", message[2].text(), message[3].text());
        messages.take_while(|message| message[2] != "end").map(describe).collect()
    }

    /// A key's encoding and, where clients come to rely on it, the order of its members.
    pub fn layout(&mut self, key: &[u8], kind: &str) -> Vec<Value> {
        let mut layout = vec![self.client.command(&[&b"OBJECT"[..], b"ENCODING", key])];
        if layout[0] == "intset" {
            layout.push(self.client.command(&[b"SMEMBERS", key]));
        } else if layout[0] == "listpack" && kind == "hash" {
            layout.push(self.client.command(&[b"HKEYS", key]));
        }
        layout
    }
}
