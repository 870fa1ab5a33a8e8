//! Files that show damage: a backup, and a name server's copy of the zone.
//!
//! The first line is `<kind> <version> <SHA-256 of the second>`, and the second is JSON.

use std::{
    fs::File,
    io::{self, Read, Write},
    path::Path,
};

use anyhow::{Context, ensure};
use data_encoding::HEXLOWER;
use fleetgate_shared::text;
use ring::digest::{SHA256, digest};
use serde::{Serialize, de::DeserializeOwned};

const VERSION: &str = "1";
const MAX_BYTES: u64 = 1 << 30;

pub(crate) fn seal(kind: &str, content: &impl Serialize) -> serde_json::Result<Vec<u8>> {
    let mut text = serde_json::to_string(content)?;
    // In place, since a large zone has tens of megabytes.
    text.insert_str(0, &format!("{kind} {VERSION} {}\n", checksum(&text)));
    text.push('\n');
    Ok(text.into_bytes())
}

pub(crate) fn open<T: DeserializeOwned>(kind: &str, source: impl Read) -> anyhow::Result<T> {
    let mut bytes = Vec::new();
    source.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "it is larger than 1 GiB");
    let text = text::decode(&bytes).context("it is damaged or encrypted: it is not text")?;
    ensure!(!text.trim().is_empty(), "it is damaged: it is empty");
    let (header, json) = text.trim().split_once('\n').unwrap_or((&text, ""));
    let mut words = header.split_whitespace();
    ensure!(
        words.next() == Some(kind),
        "it is damaged, encrypted or another kind of file: it does not begin with {kind}"
    );
    ensure!(words.next() == Some(VERSION), "it is damaged, or a later version of fleetgate wrote it");
    ensure!(
        words.next() == Some(&checksum(json.trim())),
        "it is damaged or cut short: its checksum does not match"
    );
    // The parser's message can quote the content, which may be a key.
    serde_json::from_str(json).ok().context("this version of fleetgate cannot read it")
}

/// Replaces `file` in one step, so that a crash leaves the old content or the new. Only its owner can read it.
pub(crate) fn replace(file: &Path, bytes: &[u8]) -> io::Result<()> {
    let file = std::path::absolute(file)?;
    let directory = file.parent().unwrap_or(&file);
    let mut partial = tempfile::Builder::new().suffix(PARTIAL).tempfile_in(directory)?;
    partial.write_all(bytes)?;
    partial.as_file().sync_all()?;
    partial.persist(&file)?;
    File::open(directory)?.sync_all()
}

/// The end of the name of a file that [`replace`] has not finished.
pub(crate) const PARTIAL: &str = ".fleetgate-partial";

fn checksum(json: &str) -> String {
    HEXLOWER.encode(digest(&SHA256, json.as_bytes()).as_ref())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8]) -> anyhow::Result<Vec<String>> {
        open("kind", bytes)
    }

    #[test]
    fn a_file_opens_however_an_editor_or_a_shell_saved_it() {
        let text = String::from_utf8(seal("kind", &["a\nb"]).unwrap()).unwrap();
        let wide: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let texts = [text.replace('\n', "\r\n"), format!("\u{feff}\n{text}\n\n"), text.trim().into()];
        for bytes in texts.map(String::into_bytes).into_iter().chain([wide]) {
            assert_eq!(read(&bytes).unwrap(), ["a\nb"]);
        }
    }

    #[test]
    fn any_cut_and_any_changed_byte_is_damage() {
        let whole = seal("kind", &["first", "second"]).unwrap();
        for place in 0..whole.len() - 1 {
            let mut changed = whole.clone();
            changed[place] ^= 0x40;
            for bytes in [&whole[..place], &changed] {
                let cause = read(bytes).unwrap_err().to_string();
                assert!(cause.contains("damaged"), "{place}: {cause}");
            }
        }
    }
}
