use std::collections::BTreeMap;

use shardwell_rig::{Client, Peer, Value};

use crate::start;

/// The entries of COMMAND, subcommands included, by name.
fn entries(client: &mut Client) -> BTreeMap<String, Value> {
    let commands = client.call("COMMAND");
    let all = commands.items().iter().flat_map(|entry| entry[9].items().iter().chain([entry]));
    all.map(|entry| (entry[0].text(), entry.clone())).collect()
}

#[test]
fn every_command_is_documented() {
    let server = start("");
    let mut client = server.client();
    for (name, entry) in entries(&mut client) {
        let docs = client.call(format!("COMMAND DOCS {name}"));
        let docs = docs.field(&name);
        assert!(docs.field("summary").text().ends_with('.'), "{name} has no summary");
        assert!(docs.field("since").text().contains('.'), "{name} has no version");
        if entry[3].int() > 0 {
            assert!(!docs.field("arguments").items().is_empty(), "{name} has no syntax");
        }
    }
    let docs = client.call("COMMAND DOCS mset");
    let pairs = &docs.field("mset").field("arguments")[0];
    assert_eq!(*pairs.field("flags"), ["multiple"]);
    assert_eq!(*pairs.field("arguments")[0].field("type"), "key");
}

/// A row for each group of commands. Subcommands follow their command, in lower case.
fn command_table(client: &mut Client) -> String {
    let mut groups = BTreeMap::<String, Vec<String>>::new();
    let names = Vec::from_iter(entries(client).into_keys());
    for name in names.iter().filter(|name| !name.contains('|')) {
        let subcommands = names.iter().filter_map(|full| full.strip_prefix(&format!("{name}|")));
        let subcommands = Vec::from_iter(subcommands.filter(|name| *name != "help")).join(", ");
        let cell = format!("{} ({subcommands})", name.to_uppercase());
        let group = client.call(format!("COMMAND DOCS {name}")).field(name).field("group").text();
        groups.entry(group).or_default().push(cell.trim_end_matches(" ()").into());
    }
    let rows = groups.iter().map(|(group, cells)| format!("| {group} | {} |\n", cells.join(", ")));
    format!("| Group | Commands |\n|---|---|\n{}", String::from_iter(rows))
}

#[test]
fn the_manual_lists_exactly_the_commands_of_the_server() {
    let table = command_table(&mut start("").client());
    let manual = include_str!("../../../../docs/compatibility.md");
    assert!(manual.ends_with(&table), "docs/compatibility.md should end with:\n{table}");
}

#[test]
#[ignore = "needs a peer"]
fn arity_flags_keys_and_categories_are_those_of_redis() {
    let (server, redis) = (start(""), Peer::Redis88.start(""));
    let ours = entries(&mut server.client().resp3());
    let mut differences = Vec::new();
    let mut core = entries(&mut redis.client().resp3());
    // Names in capitals are those of its built-in module, and Valkey gives SCRIPT DEBUG one more argument.
    core.retain(|name, _| !name.starts_with('V') && name != "script|debug");
    for (name, theirs) in core {
        let Some(ours) = ours.get(&name) else {
            differences.push(format!("{name} is missing"));
            continue;
        };
        let parts = ["arity", "flags", "first key", "last key", "key step", "categories"];
        for (part, at) in parts.into_iter().zip(1..).filter(|(_, at)| ours[*at] != theirs[*at]) {
            differences.push(format!("{name}: {part} {:?}, not {:?}", ours[at], theirs[at]));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
