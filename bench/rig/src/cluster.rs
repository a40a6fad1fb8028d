//! Forms clusters out of running servers, and moves slots between them.

use crate::{Client, Server, free_port, wait_until};

pub const SLOTS: usize = 16384;

/// The flags that make a server a cluster node.
pub fn cluster_flags() -> String {
    format!("--cluster-enabled yes --cluster-port {} --repl-diskless-sync-delay 0", free_port())
}

/// An operator's connection to a cluster node.
pub struct Node {
    pub client: Client,
    pub id: String,
    pub port: u16,
}

impl Node {
    pub fn of(server: &Server) -> Node {
        let mut client = server.client();
        Node { id: client.must("CLUSTER MYID").text(), client, port: server.port() }
    }

    /// Joins new nodes into a cluster. The first `primaries` share the slots equally, and the others
    /// become their replicas in turn.
    pub fn form(servers: &[Server], primaries: usize) -> Vec<Node> {
        let mut nodes: Vec<_> = servers.iter().map(Node::of).collect();
        for (index, node) in nodes.iter_mut().enumerate() {
            node.client.must(format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
            if index < primaries {
                let (first, end) = (index * SLOTS / primaries, (index + 1) * SLOTS / primaries);
                node.client.must(format!("CLUSTER ADDSLOTSRANGE {first} {}", end - 1));
            }
        }
        let (first, others) = nodes.split_first_mut().expect("no node");
        others.iter_mut().for_each(|node| node.meet(first));
        Node::settle(&mut nodes);
        for index in primaries..nodes.len() {
            let primary = nodes[index % primaries].id.clone();
            nodes[index].client.must(format!("CLUSTER REPLICATE {primary}"));
            wait_until("a replica has synced", || nodes[index].is_linked());
        }
        Node::settle(&mut nodes);
        nodes
    }

    pub fn meet(&mut self, other: &mut Node) {
        let bus_port = other.bus_port();
        self.client.must(format!("CLUSTER MEET 127.0.0.1 {} {bus_port}", other.port));
    }

    pub fn bus_port(&mut self) -> u16 {
        self.client.must("CONFIG GET cluster-port").items()[1].text().parse().expect("no port")
    }

    /// Waits until these nodes are up, and agree on every node's role and slots.
    pub fn settle(nodes: &mut [Node]) {
        let count = nodes.len();
        wait_until("the cluster has settled", || {
            let views: Vec<_> = nodes.iter_mut().map(Node::view).collect();
            views.iter().all(|view| view.len() >= count && *view == views[0])
                && nodes.iter_mut().all(Node::is_up)
        });
    }

    fn view(&mut self) -> Vec<String> {
        let row = |line: &str| {
            let words: Vec<_> = line.split(' ').collect();
            let flags = words[2].trim_start_matches("myself,");
            format!("{} {flags} {} {} {}", words[0], words[3], words[6], words[8..].join(" "))
        };
        let mut rows: Vec<_> = self.client.must("CLUSTER NODES").text().lines().map(row).collect();
        rows.sort();
        rows
    }

    pub fn is_up(&mut self) -> bool {
        self.client.must("CLUSTER INFO").text().contains("cluster_state:ok")
    }

    /// Whether it is a replica whose link is up.
    pub fn is_linked(&mut self) -> bool {
        self.client.info("master_link_status").is_some_and(|status| status == "up")
    }

    pub fn is_primary(&mut self) -> bool {
        self.client.info("role").is_some_and(|role| role == "master")
    }

    fn open_slot(&mut self, slot: usize, target: &mut Node) {
        target.client.must(format!("CLUSTER SETSLOT {slot} IMPORTING {}", self.id));
        self.client.must(format!("CLUSTER SETSLOT {slot} MIGRATING {}", target.id));
    }

    /// Moves a slot as `redis-cli --cluster reshard` does, `batch` keys at a time.
    pub fn move_slot(&mut self, slot: usize, target: &mut Node, batch: usize) {
        self.open_slot(slot, target);
        let port = target.port.to_string();
        while let keys = self.client.must(format!("CLUSTER GETKEYSINSLOT {slot} {batch}"))
            && !keys.items().is_empty()
        {
            let head = ["MIGRATE", "127.0.0.1", &port, "", "0", "60000", "KEYS"].map(str::as_bytes);
            let words: Vec<_> =
                head.into_iter().chain(keys.items().iter().map(|key| key.bytes())).collect();
            let reply = self.client.command(&words);
            assert!(!reply.is_error(""), "MIGRATE: {reply:?}");
        }
        let assign = format!("CLUSTER SETSLOT {slot} NODE {}", target.id);
        target.client.must(&assign);
        self.client.must(&assign);
    }
}
