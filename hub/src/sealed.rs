//! Files that show damage: a backup, and a name server's copy of the zone.
//!
//! The first line is `<kind> <version> <SHA-256 of the second>`, and the second is JSON.

use std::{
    fs::File,
    io::{self, BufWriter, Read, Write},
    path::Path,
};

use anyhow::{Context, ensure};
use data_encoding::HEXLOWER;
use fleetgate_shared::text;
use ring::digest::{self, SHA256};
use serde::{Serialize, de::DeserializeOwned};

const VERSION: &str = "1";
const MAX_BYTES: u64 = 1 << 30;

/// Serializes twice, first for the checksum, since a large zone's text would take tens of megabytes.
pub(crate) fn seal(kind: &str, content: &impl Serialize, mut out: impl Write) -> io::Result<()> {
    let mut hasher = Hasher(digest::Context::new(&SHA256));
    serde_json::to_writer(&mut hasher, content)?;
    writeln!(out, "{kind} {VERSION} {}", HEXLOWER.encode(hasher.0.finish().as_ref()))?;
    serde_json::to_writer(&mut out, content)?;
    writeln!(out)
}

struct Hasher(digest::Context);

impl Write for Hasher {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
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
pub(crate) fn replace(file: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let file = std::path::absolute(file)?;
    let directory = file.parent().unwrap_or(&file);
    let mut out = BufWriter::new(tempfile::Builder::new().suffix(PARTIAL).tempfile_in(directory)?);
    write(&mut out)?;
    let partial = out.into_inner()?;
    partial.as_file().sync_all()?;
    partial.persist(&file)?;
    File::open(directory)?.sync_all()
}

/// The end of the name of a file that [`replace`] has not finished.
pub(crate) const PARTIAL: &str = ".fleetgate-partial";

fn checksum(json: &str) -> String {
    HEXLOWER.encode(digest::digest(&SHA256, json.as_bytes()).as_ref())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sealed(content: &[&str]) -> Vec<u8> {
        let mut bytes = Vec::new();
        seal("kind", &content, &mut bytes).unwrap();
        bytes
    }

    fn read(bytes: &[u8]) -> anyhow::Result<Vec<String>> {
        open("kind", bytes)
    }

    #[test]
    fn a_file_opens_however_an_editor_or_a_shell_saved_it() {
        let text = String::from_utf8(sealed(&["a\nb"])).unwrap();
        let wide: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let texts = [text.replace('\n', "\r\n"), format!("\u{feff}\n{text}\n\n"), text.trim().into()];
        for bytes in texts.map(String::into_bytes).into_iter().chain([wide]) {
            assert_eq!(read(&bytes).unwrap(), ["a\nb"]);
        }
    }

    #[test]
    fn any_cut_and_any_changed_byte_is_damage() {
        let whole = sealed(&["first", "second"]);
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
