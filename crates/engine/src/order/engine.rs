//! What all threads of a server share.

use super::batch::{Resident, Share};
use super::gate::Gate;
use super::local_turns::AllLocalTurns;
use super::offers::Offers;
use super::sequencer::Sequencer;
use super::turn_queue::TurnQueue;
use crate::exec::command::Family;
use crate::exec::executor::{BoundHandler, Handlers};
use crate::exec::table::CommandTable;
use crate::script::Scripts;
use crate::state::client::{Client, Mode};
use crate::state::common::Common;
use crate::state::dataset::Dataset;
use crate::state::rules::Rules;
use crate::state::shard::Shard;
use std::ops::Deref;
use std::sync::Arc;

pub struct Engine {
    pub commands: &'static CommandTable,
    pub scripts: Arc<Scripts>,
    common: Common,
    pub(super) handlers: Handlers,
    pub(super) sequencer: Sequencer,
    /// One for each shard, then that of the globals.
    pub(super) queues: Box<[TurnQueue<Resident, Share>]>,
    pub(super) local_turns: AllLocalTurns,
    pub(super) offers: Offers,
    pub(super) gate: Gate,
    /// The client that tasks run as.
    pub(super) system: Arc<Client>,
}

impl Engine {
    /// `commands` must extend [`command_table`](crate::command_table).
    pub fn new(dataset: Dataset, commands: &'static CommandTable, rules: Rules) -> Arc<Self> {
        let common = Common::new(&dataset, commands.renames(), rules);
        let (handlers, scripts) = (Handlers::new(commands), Arc::new(Scripts::new(commands)));
        crate::commands::bind(&handlers, &scripts);
        let shards = dataset.shards.into_iter().enumerate().map(|(number, dbs)| {
            let mut shard = Box::new(Shard::new(number, dbs.into_inner()));
            shard.report(&common.memory, &rules, common.shards);
            Resident::Shard(shard)
        });
        let queues =
            shards.chain([Resident::Globals(Box::default())]).map(TurnQueue::new).collect();
        Arc::new(Self {
            commands,
            scripts,
            handlers,
            sequencer: Sequencer::new(common.shards),
            queues,
            common,
            local_turns: AllLocalTurns::default(),
            offers: Offers::default(),
            gate: Gate::default(),
            system: Client::new(0, Mode::default()),
        })
    }

    /// Whether a script has run past the busy threshold.
    #[inline]
    pub fn is_busy(&self) -> bool {
        self.scripts.busy.is_set()
    }

    /// Gives the commands that [`CommandTable::with`] added their handlers, before any of them runs.
    pub fn bind<S>(
        &self,
        families: &[Family<BoundHandler<S>>],
        state: impl Deref<Target = S> + Clone + Send + Sync + 'static,
    ) {
        self.handlers.bind(families, state);
    }
}

impl Deref for Engine {
    type Target = Common;

    #[inline]
    fn deref(&self) -> &Common {
        &self.common
    }
}
