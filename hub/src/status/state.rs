//! One word for how each thing is doing.

use fleetgate_shared::{
    api::{DNSRecord, FleetWebhook, WorkloadCluster},
    reason::{FOREIGN_RULE, SPLIT_HOST, TLS_NOT_SERVED},
};
use jiff::Timestamp;
use plan::{
    candidates::flaw::NOT_ATTACHED,
    reasons::ALL_FAILING,
    record::{HEALTHY, READY, UNUSED},
};
use serde::{Serialize, Serializer};

/// Severity, ordered from most to least in need of attention.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Tone {
    Bad,
    Warning,
    Good,
    Quiet,
}

pub(crate) trait State: Copy + 'static {
    const ALL: &[Self];

    /// The state's name in JSON and in metric labels.
    fn name(self) -> &'static str;

    fn tone(self) -> Tone;
}

macro_rules! states {
    ($kind:ident { $($variant:ident = $name:literal is $tone:ident,)+ }) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub(crate) enum $kind {
            $($variant,)+
        }

        impl State for $kind {
            const ALL: &[Self] = &[$(Self::$variant,)+];

            fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)+
                }
            }

            fn tone(self) -> Tone {
                match self {
                    $(Self::$variant => Tone::$tone,)+
                }
            }
        }

        impl Serialize for $kind {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(self.name())
            }
        }
    };
}

states!(NameServerState {
    Stale = "stale" is Bad,
    Failing = "failing" is Bad,
    Waiting = "waiting" is Warning,
    Current = "current" is Good,
});

states!(ClusterState {
    Ready = "ready" is Good,
    Drained = "drained" is Quiet,
    Restricted = "restricted" is Warning,
    Unsynced = "unsynced" is Warning,
    Disconnected = "disconnected" is Bad,
    Deregistered = "deregistered" is Bad,
    Orphaned = "orphaned" is Warning,
});

impl ClusterState {
    pub(crate) fn of(cluster: &WorkloadCluster) -> Self {
        let is_synced = cluster
            .status
            .as_ref()
            .is_some_and(|status| status.conditions.holds(WorkloadCluster::WEBHOOKS_SYNCED));
        if cluster.is_orphaned() {
            Self::Orphaned
        } else if cluster.awaits_removal() {
            Self::Deregistered
        } else if !cluster.is_connected() {
            Self::Disconnected
        } else if !is_synced {
            Self::Unsynced
        } else if cluster.is_restricted() {
            Self::Restricted
        } else if cluster.spec.drained {
            Self::Drained
        } else {
            Self::Ready
        }
    }
}

states!(HostState {
    Ready = "ready" is Good,
    Waiting = "waiting" is Warning,
    Degraded = "degraded" is Warning,
    Failing = "failing" is Bad,
    Unsafe = "unsafe" is Bad,
    Unused = "unused" is Quiet,
});

impl HostState {
    pub(crate) fn of(record: &DNSRecord) -> Self {
        let Some(status) = &record.status else { return Self::Waiting };
        let reason = |kind: &str| status.conditions.get(kind).map(|condition| condition.reason.as_str());
        let has_last_resort = !status.last_resorts.is_empty();
        match (reason(READY), reason(HEALTHY)) {
            (Some(UNUSED), _) => Self::Unused,
            (_, Some(ALL_FAILING)) => Self::Failing,
            (Some(NOT_ATTACHED), _) if has_last_resort => Self::Failing,
            (Some(FOREIGN_RULE | TLS_NOT_SERVED), _) if has_last_resort => Self::Unsafe,
            (Some(SPLIT_HOST), _) if has_last_resort => Self::Degraded,
            _ if !status.conditions.holds(READY) => Self::Waiting,
            (_, Some(_)) if !status.conditions.holds(HEALTHY) => Self::Degraded,
            _ => Self::Ready,
        }
    }
}

states!(CertificateState {
    Valid = "valid" is Good,
    Missing = "missing" is Warning,
    Overdue = "overdue" is Warning,
    Expired = "expired" is Bad,
    Early = "early" is Bad,
});

impl CertificateState {
    /// Every issuer renews with about a third of the life left, so a quarter is late for all of them.
    pub(crate) fn of(validity: Option<(Timestamp, Timestamp)>, now: Timestamp) -> Self {
        let Some((start, end)) = validity else { return Self::Missing };
        if end <= now {
            Self::Expired
        } else if start.duration_since(now) > plan::certificate::CLOCK_SKEW {
            Self::Early
        } else if end.duration_since(now) < end.duration_since(start) / 4 {
            Self::Overdue
        } else {
            Self::Valid
        }
    }
}

states!(RolloutState {
    Done = "done" is Good,
    Rolling = "rolling" is Quiet,
    Failing = "failing" is Warning,
    Halted = "halted" is Bad,
});

impl RolloutState {
    pub(crate) fn of(webhook: &FleetWebhook) -> Self {
        match &webhook.status {
            Some(status) if status.halt.is_some() => Self::Halted,
            Some(status) if status.conditions.holds(READY) => Self::Done,
            Some(status) if status.rollout.is_none() => Self::Failing,
            _ => Self::Rolling,
        }
    }
}
