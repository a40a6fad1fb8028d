//! CLIENT LIST, INFO and KILL.

use shardwell_engine::{Args, Error, Executor, Is, Result};
use shardwell_resp::{Reply, parse_int};

use super::filter::Filter;
use super::{Server, find_client};
use crate::net::clients::describe;

pub fn info(_: &Server, db: &mut Executor, _: &mut Args, reply: &mut Reply) -> Result<()> {
    reply.verbatim(describe(db.client(), db.commands(), Some(db.globals())) + "\n");
    Ok(())
}

pub fn list(server: &Server, db: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let mut ids = args.clone();
    let has_ids = ids.remaining() >= 2 && ids.eat("ID");
    // Redis's form, with nothing but ids, takes any integers and keeps their order.
    let clients = match ids.map(parse_int).collect::<Option<Vec<_>>>().filter(|_| has_ids) {
        Some(ids) => ids.into_iter().filter_map(|id| find_client(server, id)).collect(),
        None => Filter::parse(server, db.now(), args, false)
            .map_err(|error| if has_ids { Error::fixed("ERR Invalid client ID") } else { error })?
            .select(server, db),
    };
    let (commands, globals) = (db.commands(), &*db.globals());
    let rows = clients.iter().map(|client| describe(client, commands, Some(globals)) + "\n");
    reply.verbatim(rows.collect::<String>());
    Ok(())
}

pub fn kill(server: &Server, db: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let is_old_form = args.remaining() == 1;
    let filter = if is_old_form {
        Filter::by_address(args.bytes()?)
    } else {
        Filter::parse(server, db.now(), args, true)?
    };
    let victims = filter.select(server, db);
    for client in &victims {
        if client.id == db.client().id {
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
