//! Short digests. They end up in host names and annotations, so the algorithm must never change.

use data_encoding::HEXLOWER;
use ring::digest::{Context, SHA256};

/// 16 hex digits are 64 bits, too many to brute-force an Ingress name that gives someone else's host.
pub const LENGTH: usize = 16;

/// The first 16 hex digits of the SHA-256 of the parts, each followed by a zero byte.
pub fn of(parts: &[&[u8]]) -> String {
    let mut context = Context::new(&SHA256);
    for part in parts {
        context.update(part);
        context.update(&[0]);
    }
    HEXLOWER.encode(&context.finish().as_ref()[..LENGTH / 2])
}
