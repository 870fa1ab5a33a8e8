//! A name server's state file, and the hub's updates to it.

use std::{
    collections::BTreeMap,
    fs,
    path::Path,
    sync::{Arc, LazyLock},
};

use fleetgate::{
    dns::responder::{Responder, Response, Transport},
    name_servers::node::Node,
};
use fleetgate_shared::host_naming::Host;
use hickory_proto::{
    op::{Message, Query},
    rr::{Name, RecordType},
};
use prometheus::Registry;
use tokio::runtime::{Builder, Runtime};

use crate::sealed::{assert_undamaged, seal};

const FILE: &str = "zone";
const KIND: &str = "fleetgate-zone";

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().enable_time().build().unwrap());

/// The first line is the state file's content, or is empty for no file. Each further line is an update.
///
/// A refused update changes no answer, a restart changes none either, and whatever is taken can be served.
pub fn zone(bytes: &[u8]) {
    let (_entered, directory) = (RUNTIME.enter(), tempfile::tempdir().unwrap());
    let (directory, text) = (directory.path(), String::from_utf8_lossy(bytes));
    let mut lines = text.lines();
    if let Some(stored) = lines.next().filter(|line| !line.is_empty()) {
        fs::write(directory.join(FILE), seal(KIND, stored)).unwrap();
    }
    let Some(node) = start(directory) else { return };
    for update in lines {
        let before = answers(&node);
        if node.take(update.into()).is_err() {
            assert_eq!(answers(&node), before);
        }
    }
    query_each_host(&node);

    assert!(RUNTIME.block_on(node.store()));
    let (before, apexes) = (answers(&node), node.zone_data().apexes.borrow().clone());
    drop(node);
    let restarted = start(directory).unwrap();
    assert_eq!(answers(&restarted), before);
    assert!(*restarted.zone_data().apexes.borrow() == apexes);
}

fn start(directory: &Path) -> Option<Arc<Node>> {
    Node::open(directory, Default::default()).inspect_err(assert_undamaged).ok()
}

fn answers(node: &Arc<Node>) -> BTreeMap<Host, String> {
    let hosts = node.zone_data().hosts;
    let described = |host: Host| {
        let records = hosts.records(host.as_str()).unwrap();
        (host, format!("{:?} {:?}", records.answer(), records.challenges()))
    };
    hosts.names().into_iter().map(described).collect()
}

fn query_each_host(node: &Arc<Node>) {
    let responder = Responder::new(node.zone_data(), None, 0, &Registry::new()).unwrap();
    let ask = |name: &str, kind: RecordType| {
        let Ok(name) = Name::from_ascii(format!("{name}.")) else { return };
        let mut query = Message::query();
        let Ok(query) = query.add_query(Query::query(name, kind)).to_vec() else { return };
        let response = responder.respond(&query, Transport::Tcp([127, 0, 0, 1].into()));
        assert!(matches!(response, Some(Response::Message(bytes)) if Message::from_vec(&bytes).is_ok()));
    };
    for host in node.zone_data().hosts.names() {
        ask(host.as_str(), RecordType::A);
        ask(host.as_str(), RecordType::AAAA);
        ask(&format!("_acme-challenge.{host}"), RecordType::TXT);
        ask(host.as_str().split_once('.').unwrap_or_default().1, RecordType::NS);
    }
}
