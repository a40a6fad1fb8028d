//! What the rest of the server must do for the node to be what its view says.

use crate::settings::{EndpointType, Settings};
use shardwell_cluster::{Member, Node, NodeId};
use shardwell_engine::{Endpoint, Layout, Owner};
use shardwell_repl::Address;

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Duties {
    pub layout: Layout,
    pub primary_id: Option<NodeId>,
    pub primary: Option<Address>,
    pub pauses_writes: bool,
}

/// What clients are told to connect to. `None` tells them to keep to the host that they have used.
pub fn endpoint_host(member: &Member, preferred: EndpointType) -> Option<&str> {
    match preferred {
        EndpointType::Ip => Some(&member.address.host),
        EndpointType::Hostname if member.hostname.is_empty() => Some("?"),
        EndpointType::Hostname => Some(&member.hostname),
        EndpointType::Unknown => None,
    }
}

impl Duties {
    pub fn of(node: &Node, settings: &Settings) -> Self {
        let (view, myself) = (node.view(), node.view().myself());
        let endpoint = |member: &Member| Endpoint {
            host: endpoint_host(member, settings.cluster_preferred_endpoint_type)
                .unwrap_or("")
                .into(),
            tcp_port: member.address.tcp_port,
            tls_port: member.address.tls_port,
        };
        let owner = |member: &Member| match member.id {
            id if id == myself.id => Owner::Myself,
            id if Some(id) == myself.primary() => Owner::MyPrimary(endpoint(member)),
            _ => Owner::Other(endpoint(member)),
        };
        let mut runs: Vec<_> = view
            .voters()
            .flat_map(|member| member.slots.runs().map(|run| (run, owner(member))))
            .collect();
        runs.sort_unstable_by_key(|(run, _)| *run.start());
        let targets = view
            .migrating
            .iter()
            .filter_map(|(slot, id)| Some((*slot, endpoint(view.member(*id)?))));
        let primary = view.my_primary().map(|primary| Address {
            host: primary.address.host.clone(),
            port: primary.address.client_port(settings.tls_replication),
        });
        Self {
            layout: Layout {
                runs,
                migrating: targets.collect(),
                importing: view.importing.keys().copied().collect(),
                is_up: node.is_up(),
                serves_reads_when_down: settings.cluster_allow_reads_when_down,
                serves_channels_when_down: settings.cluster_allow_pubsubshard_when_down,
            },
            primary_id: myself.primary(),
            primary: primary.filter(|primary| !primary.host.is_empty()),
            pauses_writes: node.pauses_writes(),
        }
    }

    /// The same role, with the cluster down.
    pub fn suspended(&self) -> Self {
        Self {
            layout: Layout { is_up: false, ..self.layout.clone() },
            pauses_writes: false,
            ..self.clone()
        }
    }
}
