//! Gives an input the right checksum, which the fuzzer would never find.

use data_encoding::HEXLOWER;
use ring::digest::{SHA256, digest};

pub(crate) fn seal(kind: &str, json: &str) -> String {
    let json = json.trim();
    format!("{kind} 1 {}\n{json}\n", HEXLOWER.encode(digest(&SHA256, json.as_bytes()).as_ref()))
}

/// Fails if the file's format has moved on from [`seal`], since no input would get past the first line then.
pub(crate) fn assert_undamaged(refusal: &impl std::fmt::Display) {
    assert!(!format!("{refusal:#}").contains("it is damaged"), "{refusal:#}");
}
