//! The file that `fleetgate restore` reads.

use fleetgate::cli::backup::{Backup, succession};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::sealed::{assert_undamaged, seal};

const KIND: &str = "fleetgate-backup";
const NEW_NAMESPACE: &str = "moved";

/// The input is read as a whole file, and as the content behind a right checksum.
pub fn restore(bytes: &[u8]) {
    drop(Backup::open(bytes));
    let Ok(text) = str::from_utf8(bytes) else { return };
    let file = seal(KIND, text);
    let Ok(mut backup) = Backup::open(file.as_bytes()).inspect_err(assert_undamaged) else { return };
    assert!(Backup::open(&file.as_bytes()[..file.len() - 2]).is_err());

    let before = json!(backup);
    succession::prepare(&mut backup, NEW_NAMESPACE, Timestamp::UNIX_EPOCH);
    check_move(&before, &json!(backup));
}

/// Every object of the hub's namespace moves and no other does. No Secret's content changes, and no spec.
fn check_move(before: &Value, after: &Value) {
    for list in ["secrets", "configMaps", "resources"] {
        let [olds, news] = [before, after].map(|backup| backup[list].as_array().unwrap());
        assert_eq!(olds.len(), news.len());
        for (old, new) in olds.iter().zip(news) {
            let mut expected = old.clone();
            if old["metadata"]["namespace"] == before["namespace"] {
                expected["metadata"]["namespace"] = NEW_NAMESPACE.into();
            }
            assert_eq!((&new["metadata"], &new["spec"]), (&expected["metadata"], &expected["spec"]));
            assert!(list != "secrets" || *new == expected);
            // Without this mark, the hub would take the cluster's routes in the backup for current ones.
            if old["kind"] == "WorkloadCluster" && old["apiVersion"].is_string() && old["status"].is_object()
            {
                assert!(new["status"]["restoredAt"].is_string());
            }
        }
    }
}
