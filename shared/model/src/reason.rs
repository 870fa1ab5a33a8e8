//! The reasons that both the hub and a sync loop give, in conditions and Events.

pub const FOREIGN_RULE: &str = "ForeignRule";
pub const HOST_REFUSED: &str = "HostRefused";
pub const KEY_NOT_COPIED: &str = "KeyNotCopied";
pub const KEY_PENDING: &str = "KeyPending";
pub const NOT_ADOPTED: &str = "NotAdopted";
pub const SPLIT_HOST: &str = "SplitHost";
pub const TLS_NOT_SERVED: &str = "TlsNotServed";
