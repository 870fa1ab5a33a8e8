//! The documents of a manifest file. Each keeps its text, so that what is not changed stays as written.

use std::{fs::File, io, io::Read, path::Path};

use anyhow::{Context, anyhow, ensure};
use fleetgate_shared::text;
use serde_json::Value;

const MAX_BYTES: u64 = 64 << 20;

pub struct Document {
    /// Where the document starts, as `file:line`.
    pub(super) place: String,
    /// `None` for JSON, which is printed as YAML.
    pub text: Option<String>,
    pub object: Value,
}

/// Leaves out documents that hold only comments.
pub(super) fn read(path: &Path) -> anyhow::Result<Vec<Document>> {
    let (name, source): (String, io::Result<Box<dyn Read>>) = if path == Path::new("-") {
        ("stdin".into(), Ok(Box::new(io::stdin())))
    } else {
        (path.display().to_string(), File::open(path).map(|file| Box::new(file) as _))
    };
    ensure!(!path.is_dir(), "{name} is a directory; give its files, as in -f {name}/*.yaml");
    let mut bytes = Vec::new();
    source
        .and_then(|source| source.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {name}"))?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "{name} is larger than 64 MiB; split it");
    split(&name, &text::decode(&bytes).with_context(|| format!("{name} is not UTF-8; save it as UTF-8"))?)
}

pub fn split(name: &str, text: &str) -> anyhow::Result<Vec<Document>> {
    // To YAML a carriage return is a line break even by itself.
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let mut parts: Vec<(usize, String)> = Vec::new();
    // `cat` of several files leaves each one's byte order mark at the start of a line.
    for (number, line) in text.lines().map(|line| line.trim_start_matches('\u{feff}')).enumerate() {
        let marker = ["---", "..."].iter().find_map(|marker| line.strip_prefix(marker));
        match (marker.filter(|rest| rest.is_empty() || rest.starts_with([' ', '\t'])), parts.last_mut()) {
            (Some(rest), _) if rest.trim().is_empty() => parts.push((number + 1, String::new())),
            (Some(rest), _) => parts.push((number, format!("{}\n", rest.trim_start()))),
            _ if line.starts_with("%YAML") => {}
            (None, Some((_, part))) => part.extend([line, "\n"]),
            (None, None) => parts.push((0, format!("{line}\n"))),
        }
    }
    let mut documents = Vec::new();
    for (offset, text) in parts {
        let place = |line: u64| format!("{name}:{}", offset as u64 + line);
        // Like kubectl, read 0644 as octal and take the last of two equal keys. Errors have no snippet, which could
        // quote a Secret.
        let options = serde_saphyr::options! { legacy_octal_numbers: true, duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins, with_snippet: false };
        // jq prints JSON objects one after another, which kubectl takes and YAML does not.
        let stream: Result<Vec<Value>, _> = serde_json::Deserializer::from_str(&text).into_iter().collect();
        let objects = stream
            .or_else(|_| serde_saphyr::from_str_with_options(&text, options).map(|object| vec![object]));
        let objects = objects.map_err(|error| {
            let message = error.to_string();
            let cause = message.split(" at line ").next().unwrap_or_default();
            anyhow!("{}: not valid YAML or JSON: {cause}", place(error.location().map_or(1, |at| at.line())))
        })?;
        let text = Some(text.as_str()).filter(|text| !text.trim_start().starts_with('{'));
        for object in objects.into_iter().filter(|object| !object.is_null()) {
            ensure!(
                object["kind"].is_string(),
                "{}: this is no Kubernetes object, since it has no kind",
                place(1)
            );
            documents.push(Document { place: place(1), text: text.map(Into::into), object });
        }
    }
    Ok(documents)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts(file: &str) -> Vec<String> {
        split("f", file).unwrap().into_iter().map(|document| document.text.unwrap_or_default()).collect()
    }

    #[test]
    fn documents_keep_their_text_however_the_file_was_saved() {
        let clean = "# only a comment\n---\nkind: A # why\nnote: |\n  ---\n---\n\n--- # next\nkind: B\n...\n";
        assert_eq!(texts(clean), ["kind: A # why\nnote: |\n  ---\n", "# next\nkind: B\n"]);
        assert_eq!(texts(&format!("\u{feff}{}", clean.replace('\n', "\r\n"))), texts(clean));
        assert_eq!(texts(&clean.replace('\n', "\r")), texts(clean));
        assert_eq!(texts(&clean.replace('\n', "\r\r\n")), texts(&clean.replace('\n', "\n\n")));
    }

    #[test]
    fn what_kubectl_takes_is_taken() {
        assert_eq!(texts("{\"kind\": \"A\"}\n{\"kind\": \"B\"}\n").len(), 2);
        assert_eq!(split("f", "%YAML 1.1\n---\nkind: A\nkind: B\n").unwrap()[0].object["kind"], "B");
    }

    #[test]
    fn a_mistake_is_placed_in_the_file_and_not_quoted() {
        let error = split("f", "kind: A\n---\nkind: Secret\ntoken: 5ec2e7: x\n").err().unwrap().to_string();
        assert!(error.starts_with("f:4: ") && !error.contains("5ec2e7"), "{error}");
    }
}
