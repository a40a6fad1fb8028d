//! CLIENT LIST and CLIENT INFO.

use shardwell_engine::{Args, Client, Error, Executor, Is, Result};
use shardwell_resp::Reply;

use super::{Server, find_client};
use crate::net::clients::{describe, is_replica};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Normal,
    Primary,
    Replica,
    PubSub,
}

impl Kind {
    pub fn parse(name: &[u8]) -> Result<Self> {
        match &*name.to_ascii_lowercase() {
            b"normal" => Ok(Self::Normal),
            b"master" => Ok(Self::Primary),
            b"replica" | b"slave" => Ok(Self::Replica),
            b"pubsub" => Ok(Self::PubSub),
            _ => Err(Error::quoting("ERR Unknown client type '", name, "'")),
        }
    }

    pub fn of(client: &Client) -> Self {
        match client.mode() {
            mode if mode.is(Is::Primary) => Self::Primary,
            _ if is_replica(client) => Self::Replica,
            mode if mode.is(Is::Subscribed) => Self::PubSub,
            _ => Self::Normal,
        }
    }
}

pub fn info(_: &Server, db: &mut Executor, _: &mut Args, reply: &mut Reply) -> Result<()> {
    reply.verbatim(describe(db.client(), db.commands(), Some(db.globals())) + "\n");
    Ok(())
}

pub fn list(server: &Server, db: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let mut clients = server.clients.all();
    if args.remaining() == 2 && args.eat("TYPE") {
        let kind = Kind::parse(args.bytes()?)?;
        clients.retain(|client| Kind::of(client) == kind);
    } else if args.remaining() >= 2 && args.eat("ID") {
        clients.clear();
        while args.remaining() > 0 {
            clients
                .extend(find_client(server, args.int_or(Error::fixed("ERR Invalid client ID"))?));
        }
    }
    args.end()?;
    let (commands, globals) = (db.commands(), &*db.globals());
    let rows = clients.iter().map(|client| describe(client, commands, Some(globals)) + "\n");
    reply.verbatim(rows.collect::<String>());
    Ok(())
}
