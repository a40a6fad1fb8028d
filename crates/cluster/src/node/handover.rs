//! Manual failover: a primary and one of its replicas swap roles, and lose no write.
//!
//! Invariant: the replica stands only once it has all that the primary wrote before it paused, and
//! gives up before the primary takes writes again.

use super::Node;
use crate::id::NodeId;
use crate::member::{Health, Member};
use crate::message::{Body, Header};

const TIMEOUT_MS: u64 = 5000;
/// How much longer the primary stays paused, for the news of a late win to reach it.
const GRACE_MS: u64 = 1000;

pub(super) struct Handover {
    until: u64,
    step: Step,
}

enum Step {
    /// On the primary. `offset` is known once the writes have stopped.
    Yielding {
        replica: NodeId,
        offset: Option<u64>,
    },
    /// On the replica. `offset` is known once the primary has told it.
    CatchingUp {
        offset: Option<u64>,
    },
    Standing,
}

impl Node {
    /// Whether this primary must hold back writes, and all else that would move its offset.
    pub fn pauses_writes(&self) -> bool {
        matches!(self.handover, Some(Handover { step: Step::Yielding { .. }, .. }))
    }

    /// Writes have stopped, as [`Self::pauses_writes`] asked, and the stream ends at `end`.
    pub fn writes_paused(&mut self, end: u64) {
        if let Some(Handover { step: Step::Yielding { replica, offset }, .. }) = &mut self.handover
            && offset.replace(end) != Some(end)
        {
            let replica = *replica;
            self.ping(replica);
        }
    }

    /// Whether the replica waits for its stream, so that its offset should be observed often.
    pub fn is_catching_up(&self) -> bool {
        matches!(self.handover, Some(Handover { step: Step::CatchingUp { .. }, .. }))
    }

    /// Has a primary that is about to stop declare its own failure, so that its replicas stand at once,
    /// whichever servers they are. The caller has paused writes. Does nothing if no replica can stand.
    pub fn resign(&mut self) {
        let my_id = self.view.my_id;
        let can_stand = |it: &Member| it.health == Health::Reachable && !it.no_failover;
        if self.view.myself().is_voter() && self.view.replicas_of(my_id).any(can_stand) {
            log::warn!("Cluster: asking the replicas to take over");
            self.resigned_at = Some(self.now());
            self.broadcast(Body::Fail(my_id));
        }
    }

    /// Whether it still waits for a successor, after [`Self::resign`].
    pub fn is_resigning(&self) -> bool {
        self.view.myself().is_voter()
            && self.resigned_at.is_some_and(|at| self.since(at) < TIMEOUT_MS)
    }

    pub(super) fn paused_offset(&self) -> Option<u64> {
        match self.handover.as_ref()?.step {
            Step::Yielding { offset, .. } => offset,
            _ => None,
        }
    }

    pub(super) fn is_taking_over(&self) -> bool {
        matches!(self.handover, Some(Handover { step: Step::Standing, until }) if self.now() <= until)
    }

    /// Without `consent`, the primary is not asked, and what it has not sent is lost.
    pub(super) fn begin_taking_over(&mut self, primary: NodeId, consent: bool) {
        let step = if consent { Step::CatchingUp { offset: None } } else { Step::Standing };
        self.handover = Some(Handover { until: self.now() + TIMEOUT_MS, step });
        self.election = None;
        if consent {
            self.send_to(&[primary], Body::HandoverRequest);
        }
        self.advance_handover();
    }

    pub(super) fn begin_yielding(&mut self, replica: NodeId) {
        let mine =
            self.view.member(replica).is_some_and(|it| it.primary() == Some(self.view.my_id));
        if mine && self.view.myself().is_primary() {
            log::info!("Cluster: pausing writes, so that replica {replica} can take over");
            let step = Step::Yielding { replica, offset: None };
            self.handover = Some(Handover { until: self.now() + TIMEOUT_MS + GRACE_MS, step });
            self.changed();
        }
    }

    pub(super) fn note_primary_paused(&mut self, header: &Header) {
        if self.view.myself().primary() == Some(header.sender)
            && let Some(Handover { step: Step::CatchingUp { offset }, .. }) = &mut self.handover
        {
            *offset = (*offset).max(Some(header.offset));
        }
    }

    /// Goes on with a manual failover as far as the last [`Self::observe`] allows.
    pub fn advance_handover(&mut self) {
        let Some(handover) = &mut self.handover else { return };
        if self.moment.now_ms > handover.until {
            log::warn!("Cluster: the manual failover has timed out");
            self.handover = None;
            return self.changed();
        }
        if let Step::CatchingUp { offset: Some(offset) } = handover.step
            && self.moment.offset >= offset
            && self.moment.data_age_ms.is_some()
        {
            handover.step = Step::Standing;
            self.election = None;
        }
        let has_slots = self.view.my_primary().is_some_and(|primary| primary.is_voter());
        if self.is_taking_over() && self.election.is_none() && has_slots {
            self.ask_for_votes(true);
        }
    }
}
