//! The accept loop of the webhook listeners, whose connections are limited by their memory and not by their number.

use std::{sync::Arc, time::Duration};

use tokio::{net::TcpListener, time::sleep};
use tokio_util::task::TaskTracker;

use super::{
    connection::{Attendant, Caller, Standing},
    metered::Metered,
    turnstile::AT_ONCE,
};
use crate::limits::seat::Seats;

/// Accepts until the replica drains, then waits for the connections that are open.
pub(super) async fn serve(socket: TcpListener, seats: Arc<Seats>, attendant: Arc<Attendant>) {
    let tasks = TaskTracker::new();
    let accept = async {
        loop {
            for _ in 0..AT_ONCE {
                let Ok((stream, peer)) = socket.accept().await else {
                    // Out of file descriptors, most likely: trying again at once would spin.
                    sleep(Duration::from_millis(50)).await;
                    continue;
                };
                // If this fails, the first read fails too, so the error can be ignored.
                let _ = stream.set_nodelay(true);
                let (seat, attendant) = (seats.take(peer.ip()), Arc::clone(&attendant));
                tasks.spawn(async move {
                    let caller = Caller { peer: Some(peer), standing: Standing::Seat(seat.clone()) };
                    tokio::select! {
                        biased;
                        () = seat.evicted() => {}
                        () = attendant.attend(Metered { stream, seat: seat.clone() }, caller) => {}
                    }
                });
            }
            // Accepting is far quicker than a handshake. Unless it waits for those, a crowd leaves the kernel's backlog
            // only to push itself out of the strangers' room.
            attendant.turnstile.pass().await;
        }
    };
    attendant.draining.run_until_cancelled(accept).await;
    drop(socket);
    tasks.close();
    tasks.wait().await;
}
