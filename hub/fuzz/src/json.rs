//! Changes one value in an input of JSON lines. Nearly every change of a byte would only break the syntax.

use fastrand::Rng;
use serde_json::{Value, json};

/// libFuzzer's own mutation. It takes a buffer, the size of the input in it and the most room, and gives the new size.
type MutateBytes = fn(&mut [u8], usize, usize) -> usize;

/// How much a string may grow in one step. It is enough to pass the limit of a DNS name.
const GROWTH: usize = 300;

/// Makes a target use [`mutate`].
#[macro_export]
macro_rules! mutate_as_json {
    () => {
        libfuzzer_sys::fuzz_mutator!(|buffer: &mut [u8], size: usize, room: usize, seed: u32| {
            $crate::json::mutate(buffer, size, room, seed, libfuzzer_sys::fuzzer_mutate)
        });
    };
}

/// One change in four is still libFuzzer's own.
pub fn mutate(buffer: &mut [u8], size: usize, room: usize, seed: u32, mutate_bytes: MutateBytes) -> usize {
    let mut rng = Rng::with_seed(seed.into());
    let changed = (rng.u8(..4) > 0).then(|| change_a_line(&buffer[..size], &mut rng, mutate_bytes)).flatten();
    match changed.filter(|text| text.len() <= room) {
        Some(text) => {
            buffer[..text.len()].copy_from_slice(text.as_bytes());
            text.len()
        }
        None => mutate_bytes(buffer, size, room),
    }
}

fn change_a_line(bytes: &[u8], rng: &mut Rng, mutate_bytes: MutateBytes) -> Option<String> {
    let mut lines: Vec<String> = str::from_utf8(bytes).ok()?.lines().map(Into::into).collect();
    let line = rng.choice(&mut lines)?;
    let mut document: Value = serde_json::from_str(line).ok()?;
    let mut places = Vec::new();
    list_places(&document, String::new(), &mut places);
    let donor = document.pointer(rng.choice(&places)?)?.clone();
    change(document.pointer_mut(rng.choice(&places)?)?, donor, rng, mutate_bytes);
    *line = document.to_string();
    Some(lines.join("\n"))
}

/// Adds the JSON pointer of each value.
fn list_places(value: &Value, place: String, places: &mut Vec<String>) {
    for (key, field) in value.as_object().into_iter().flatten() {
        list_places(field, format!("{place}/{}", key.replace('~', "~0").replace('/', "~1")), places);
    }
    for (position, item) in value.as_array().into_iter().flatten().enumerate() {
        list_places(item, format!("{place}/{position}"), places);
    }
    places.push(place);
}

/// `donor` is another value of the same document, so that names which refer to each other can come to match.
fn change(value: &mut Value, donor: Value, rng: &mut Rng, mutate_bytes: MutateBytes) {
    let mutate_text = |text: &str| {
        let mut buffer = [text.as_bytes(), &[0; GROWTH]].concat();
        let size = mutate_bytes(&mut buffer, text.len(), text.len() + GROWTH);
        String::from_utf8_lossy(&buffer[..size]).into_owned()
    };
    match (value, rng.u8(..8)) {
        (value, 0) => *value = Value::Null,
        (value, 1 | 2) => *value = donor,
        (Value::Bool(flag), _) => *flag = !*flag,
        (Value::String(text), _) => *text = mutate_text(text),
        (value @ Value::Number(_), _) => {
            let power = 1_i128 << rng.u8(..=64);
            *value = json!([power - 1, power % (1 << 64), -(power / 2), 0][rng.usize(..4)]);
        }
        (Value::Array(items), 3 | 4) if !items.is_empty() => drop(items.remove(rng.usize(..items.len()))),
        (Value::Array(items), _) => items.push(rng.choice(&*items).cloned().unwrap_or(donor)),
        (Value::Object(fields), step) if !fields.is_empty() => {
            let key = rng.choice(fields.keys()).unwrap().clone();
            if step < 5 {
                fields.remove(&key);
            } else {
                let copy = donor.as_str().map_or_else(|| mutate_text(&key), Into::into);
                fields.insert(copy, fields[&key].clone());
            }
        }
        (value, _) => *value = donor,
    }
}
