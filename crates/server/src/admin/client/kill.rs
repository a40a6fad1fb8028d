//! CLIENT KILL.

use shardwell_engine::{Args, Client, Error, Executor, Is, Result};
use shardwell_resp::Reply;

use super::list::Kind;
use crate::admin::Server;
use crate::net::peer::Peer;

#[derive(Default)]
struct Filter<'a> {
    id: Option<u64>,
    kind: Option<Kind>,
    address: Option<&'a [u8]>,
    local_address: Option<&'a [u8]>,
    user: Option<&'a [u8]>,
    created_by_ms: Option<i64>,
    includes_caller: bool,
}

impl<'a> Filter<'a> {
    fn parse(server: &Server, db: &Executor, args: &mut Args<'a>) -> Result<Self> {
        let mut filter = Self::default();
        while let Some(option) = args.keyword() {
            let value = args.peek().ok_or(Error::SYNTAX)?;
            match &*option {
                b"ID" => {
                    let invalid = Error::fixed("ERR client-id should be greater than 0");
                    filter.id = Some(args.clone().at_least(1, invalid)? as u64);
                }
                b"MAXAGE" => {
                    let invalid = Error::fixed("ERR maxage is not an integer or out of range");
                    let seconds @ 1.. = args.clone().int_or(invalid)? else {
                        return Err(Error::fixed("ERR maxage should be greater than 0"));
                    };
                    filter.created_by_ms = Some(db.now() - seconds.saturating_mul(1000));
                }
                b"TYPE" => filter.kind = Some(Kind::parse(value)?),
                b"ADDR" => filter.address = Some(value),
                b"LADDR" => filter.local_address = Some(value),
                b"USER" if server.acl.user(value).is_some() => filter.user = Some(value),
                b"USER" => return Err(Error::quoting("ERR No such user '", value, "'")),
                b"SKIPME" if value.eq_ignore_ascii_case(b"YES") => filter.includes_caller = false,
                b"SKIPME" if value.eq_ignore_ascii_case(b"NO") => filter.includes_caller = true,
                _ => return Err(Error::SYNTAX),
            }
            args.next();
        }
        Ok(filter)
    }

    fn matches(&self, client: &Client, caller: &Client) -> bool {
        let peer = Peer::of(client);
        (self.includes_caller || client.id != caller.id)
            && self.id.is_none_or(|id| id == client.id)
            && self.kind.is_none_or(|kind| kind == Kind::of(client))
            && self.address.is_none_or(|address| address == peer.address.as_bytes())
            && self.local_address.is_none_or(|address| address == peer.local_address.as_bytes())
            && self.user.is_none_or(|user| user == peer.login.user_name())
            && self.created_by_ms.is_none_or(|ms| peer.created_ms <= ms)
    }
}

pub fn kill(server: &Server, db: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let is_old_form = args.remaining() == 1;
    let filter = if is_old_form {
        Filter { address: args.next(), includes_caller: true, ..Filter::default() }
    } else {
        Filter::parse(server, db, args)?
    };
    let caller = db.client();
    let mut victims = server.clients.all();
    victims.retain(|client| filter.matches(client, caller));
    for client in &victims {
        if client.id == caller.id {
            db.set_mode(db.mode().with(Is::Closing, true));
        } else {
            server.clients.kill(client);
        }
    }
    match victims.len() {
        0 if is_old_form => return Err(Error::fixed("ERR No such client")),
        _ if is_old_form => reply.ok(),
        count => reply.count(count),
    }
    Ok(())
}
