//! COMMAND DOCS, from which redis-cli takes its help and its hints.

use crate::admin::Server;
use shardwell_engine::{Args, Command, Executor, Group, Result};
use shardwell_resp::Reply;

use super::syntax::{self, Argument, Shape};
use super::{named, status_set};

pub fn docs(_: &Server, db: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let commands: Vec<_> = named(db, args).into_iter().flatten().collect();
    reply.map(commands.len());
    commands.into_iter().for_each(|command| document(command, reply));
    Ok(())
}

fn document(command: &Command, reply: &mut Reply) {
    let arguments = syntax::parse(command.syntax);
    reply.bulk(command.name);
    reply
        .map(3 + usize::from(!arguments.is_empty()) + usize::from(!command.subcommands.is_empty()));
    let group = group_name(command.group);
    for word in ["summary", command.summary, "since", command.since, "group", group] {
        reply.bulk(word);
    }
    if !arguments.is_empty() {
        let last_spec = command.keys.len().checked_sub(1);
        let mut key_specs = (0..).map_while(|index| Some(last_spec?.min(index)));
        write_arguments(&arguments, &mut key_specs, reply);
    }
    if !command.subcommands.is_empty() {
        reply.bulk("subcommands");
        reply.map(command.subcommands.len());
        command.subcommands.iter().for_each(|subcommand| document(subcommand, reply));
    }
}

/// `key_specs` gives each key in turn the index of the specification that finds it.
fn write_arguments(
    arguments: &[Argument],
    key_specs: &mut dyn Iterator<Item = usize>,
    reply: &mut Reply,
) {
    reply.bulk("arguments");
    reply.array(arguments.len());
    for argument in arguments {
        let name = argument.name();
        let is_key = matches!(argument.shape, Shape::Value(name) if names_a_key(name));
        let key_spec = if is_key { key_specs.next() } else { None };
        let (kind, children) = match &argument.shape {
            _ if key_spec.is_some() => ("key", None),
            Shape::Value(name) => (value_type(name), None),
            Shape::Keyword => ("pure-token", None),
            Shape::OneOf(children) => ("oneof", Some(children)),
            Shape::Block(children) => ("block", Some(children)),
        };
        let texts = [
            ("name", Some(&*name)),
            ("type", Some(kind)),
            ("display_text", children.is_none().then_some(&*name)),
            ("token", argument.token),
        ];
        let flags = [
            ("optional", argument.optional),
            ("multiple", argument.multiple),
            ("multiple_token", argument.repeats_token),
        ];

        let (open, mut pairs) = (reply.open(), 0);
        for (field, text) in texts.into_iter().filter_map(|(field, text)| Some((field, text?))) {
            reply.bulk(field);
            reply.bulk(text);
            pairs += 1;
        }
        if let Some(index) = key_spec {
            reply.bulk("key_spec_index");
            reply.count(index);
            pairs += 1;
        }
        if flags.iter().any(|(_, is_set)| *is_set) {
            reply.bulk("flags");
            status_set(reply, flags.iter().filter(|(_, is_set)| *is_set).map(|(flag, _)| flag));
            pairs += 1;
        }
        if let Some(children) = children {
            write_arguments(children, key_specs, reply);
            pairs += 1;
        }
        reply.close_map(open, pairs);
    }
}

fn names_a_key(name: &str) -> bool {
    name.contains("key") && name != "numkeys" || matches!(name, "source" | "destination")
}

fn value_type(name: &str) -> &'static str {
    match name {
        "pattern" => "pattern",
        "score" | "longitude" | "latitude" | "radius" | "width" | "height" => "double",
        "count" | "cursor" | "index" | "limit" | "milliseconds" | "port" | "rank" | "seconds" => {
            "integer"
        }
        _ if name.starts_with("num") => "integer",
        _ if name.starts_with("unix-time") => "unix-time",
        _ => "string",
    }
}

fn group_name(group: Group) -> &'static str {
    match group {
        Group::Generic => "generic",
        Group::String => "string",
        Group::List => "list",
        Group::Set => "set",
        Group::SortedSet => "sorted-set",
        Group::Hash => "hash",
        Group::PubSub => "pubsub",
        Group::Transactions => "transactions",
        Group::Connection => "connection",
        Group::Server => "server",
        Group::Scripting => "scripting",
        Group::HyperLogLog => "hyperloglog",
        Group::Cluster => "cluster",
        Group::Geo => "geo",
        Group::Stream => "stream",
        Group::Bitmap => "bitmap",
        Group::Array => "array",
    }
}
