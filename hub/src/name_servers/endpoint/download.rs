//! Sends an update one part at a time, since a whole zone can take tens of megabytes.
//! Written into one buffer, a zone of 20,000 hosts brings the hub to within 1 MiB of its target of 1 GiB.

use std::{convert::Infallible, iter::once};

use axum::{
    body::Body,
    http::header::CONTENT_TYPE,
    response::{IntoResponse, Response},
};
use futures::stream;
use serde::Serialize;

use crate::{limits::seat::Seat, name_servers::protocol::Update};

pub(super) fn response(Update { offer, head, parts }: Update, seat: &Seat) -> Response {
    let opening = format!(r#"{{"offer":{},"head":{},"parts":{{"#, json(&offer), json(&head));
    // A caller that does not read keeps these versions of the hosts in memory, so they are charged too.
    let hosts: usize = parts.values().flat_map(|part| part.content.values()).map(|entry| entry.size()).sum();
    let size = opening.len() + hosts;
    let parts = parts.into_iter().enumerate().map(|(position, (number, part))| {
        format!(r#"{}"{number}":{}"#, if position == 0 { "" } else { "," }, json(&part))
    });
    let pieces = once(opening).chain(parts).chain(once("}}".into())).map(Ok::<_, Infallible>);
    let body = Body::from_stream(seat.charged_stream(size, stream::iter(pieces)));
    ([(CONTENT_TYPE, "application/json")], body).into_response()
}

fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use futures::{FutureExt, TryStreamExt};
    use serde_json::{Map, Value, json};

    use super::*;
    use crate::{limits::seat::Seats, store::versions::Recency};

    fn update(hub: &str, challenge: &str, parts: u8) -> Value {
        let part = |number: u8| {
            let host = format!("h{number}.example.com");
            let candidates = json!({"host": host, "clusters": {}, "lastPublished": {}, "lastWithdrawn": {}});
            let entry = json!({"candidates": candidates, "challenges": [challenge]});
            (number.to_string(), json!({"digest": "a.b", "content": {host: entry}}))
        };
        let offer = json!({"hub": hub, "epoch": null, "recency": Recency::default()});
        json!({"offer": offer, "head": null, "parts": Map::from_iter((0..parts).map(part))})
    }

    fn seat(seats: &Seats) -> Seat {
        let seat = seats.take(Ipv4Addr::LOCALHOST.into());
        seat.prove("nameserver/a");
        seat
    }

    fn download(seat: &Seat, update: &Value) -> Response {
        response(serde_json::from_str(&update.to_string()).unwrap(), seat)
    }

    #[tokio::test]
    async fn the_pieces_make_up_the_update_and_none_holds_two_parts() {
        for parts in 0..4 {
            let sent = update("a\"b", "c", parts);
            let body = download(&seat(&Seats::default()), &sent).into_body().into_data_stream();

            let pieces: Vec<String> =
                body.map_ok(|piece| String::from_utf8(piece.into()).unwrap()).try_collect().await.unwrap();

            assert_eq!(serde_json::from_str::<Value>(&pieces.concat()).unwrap(), sent);
            assert!(pieces.iter().all(|piece| piece.matches("candidates").count() <= 1), "{pieces:?}");
        }
    }

    #[test]
    fn unread_downloads_count_against_the_limit_whether_the_opening_or_the_hosts_are_large() {
        let large = "x".repeat(2 << 20);
        for (sent, is_closed) in
            [(update("a", "c", 1), false), (update(&large, "c", 0), true), (update("a", &large, 1), true)]
        {
            let seats = Seats::default();
            let earlier = seat(&seats);
            let _nearly_all = earlier.charged(vec![0; 143 << 20].into());

            let _unread = download(&seat(&seats), &sent);

            assert_eq!(earlier.evicted().now_or_never().is_some(), is_closed);
        }
    }
}
