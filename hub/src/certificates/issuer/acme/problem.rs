//! What an ACME server's error means for the next try.

use instant_acme::Problem;

/// A fault in one of the hub's own Secrets, for which the server is not to blame.
#[derive(Debug, thiserror::Error)]
#[error("the Secret {0} on the hub {1}")]
pub(super) struct BadSecret(pub(super) String, pub(super) &'static str);

/// The error's name in the ACME registry, such as `rateLimited`.
pub(super) fn kind(problem: &Problem) -> Option<&str> {
    problem.r#type.as_deref()?.strip_prefix("urn:ietf:params:acme:error:")
}

/// Whether the problem is with the request itself, and is neither transient nor about a lost account. The status is
/// optional.
pub(super) fn is_lasting(problem: &Problem) -> bool {
    let passing = ["accountDoesNotExist", "badNonce", "orderNotReady", "rateLimited", "serverInternal"];
    kind(problem).is_some_and(|kind| !passing.contains(&kind))
        && matches!(problem.status, None | Some(400 | 403 | 404))
}

/// Whether the server has had such a request already.
pub(super) fn is_repeat(problem: &Problem) -> bool {
    problem.status == Some(409) || matches!(kind(problem), Some("alreadyReplaced" | "conflict"))
}
