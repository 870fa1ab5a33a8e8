//! The accept loop of the TCP listeners that take no token.

use std::{
    collections::BTreeMap,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::{
    net::{TcpListener, TcpStream},
    task::{AbortHandle, JoinSet},
    time::sleep,
};

/// Callers without a [`Proof`] always keep an eighth of the connections, so that a new one has time to prove itself.
const STRANGERS_PART: usize = 8;

/// Whether a connection's caller has proven itself by a valid request.
#[derive(Clone, Default)]
pub struct Proof(Arc<AtomicBool>);

impl Proof {
    pub fn give(&self) {
        self.0.store(true, Relaxed);
    }
}

/// The open connections, by the order in which they came.
#[derive(Default)]
struct Open {
    /// A connection that has given its proof stays here, and moves to `proven` only when it would be closed next.
    strangers: BTreeMap<u64, (AbortHandle, Proof)>,
    proven: BTreeMap<u64, (AbortHandle, Proof)>,
}

impl Open {
    fn forget(&mut self, number: u64) {
        self.strangers.remove(&number);
        self.proven.remove(&number);
    }

    fn make_room(&mut self, limit: usize) {
        if self.strangers.len() + self.proven.len() < limit {
            return;
        }
        while self.strangers.len() > limit / STRANGERS_PART
            && let Some((number, (task, proof))) = self.strangers.pop_first()
        {
            if !proof.0.load(Relaxed) {
                return task.abort();
            }
            self.proven.insert(number, (task, proof));
        }
        if let Some((_, (task, _))) = self.proven.pop_first() {
            task.abort();
        }
    }
}

/// Runs `attend` for each connection until `stop`, then waits for those that are open.
///
/// A connection beyond `limit` closes the oldest one that has given no [`Proof`]. Refusing the newest instead would let
/// anyone who holds idle connections lock out resolvers and the kubelet's probes.
pub async fn serve<F: Future<Output = ()> + Send + 'static>(
    listener: TcpListener,
    limit: usize,
    stop: impl Future<Output = ()>,
    attend: impl Fn(TcpStream, Proof) -> F,
) {
    let (mut tasks, mut open): (JoinSet<u64>, Open) = Default::default();
    let (mut stop, mut count) = (pin!(stop), 0);
    loop {
        tokio::select! {
            biased;
            () = &mut stop => break,
            Some(ended) = tasks.join_next() => ended.into_iter().for_each(|number| open.forget(number)),
            // An aborted task keeps its socket until the runtime drops it. Wait for that, or a flood of
            // connections could exceed the limit.
            accepted = listener.accept(), if tasks.len() <= limit => {
                let Ok((stream, _)) = accepted else {
                    // Out of file descriptors, most likely: trying again at once would spin.
                    sleep(Duration::from_millis(50)).await;
                    continue;
                };
                open.make_room(limit);
                // If this fails, the first read fails too, so the error can be ignored.
                let _ = stream.set_nodelay(true);
                count += 1;
                let proof = Proof::default();
                let attending = attend(stream, proof.clone());
                let task = tasks.spawn(async move {
                    attending.await;
                    count
                });
                open.strangers.insert(count, (task, proof));
            }
        }
    }
    drop(listener);
    while tasks.join_next().await.is_some() {}
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use futures::{StreamExt, channel::mpsc};

    use super::*;

    /// Which of 40 connections stay open under a limit of 16, if the first `proven` prove themselves.
    fn survivors(proven: u64) -> Vec<u64> {
        let mut open = Open::default();
        for number in 0..40 {
            open.make_room(16);
            let proof = Proof(Arc::new((number < proven).into()));
            open.strangers.insert(number, (tokio::spawn(pending::<()>()).abort_handle(), proof));
        }
        open.proven.into_keys().chain(open.strangers.into_keys()).collect()
    }

    #[tokio::test]
    async fn strangers_are_closed_first_but_keep_room_to_prove_themselves() {
        assert_eq!(survivors(0), Vec::from_iter(24..40));
        assert_eq!(survivors(10), Vec::from_iter((0..10).chain(34..40)));
        assert_eq!(survivors(16), Vec::from_iter((3..16).chain(37..40)));
    }

    #[tokio::test]
    async fn a_full_backlog_does_not_outrun_the_closing_of_the_oldest() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let connect = |_| std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let clients: Vec<_> = (0..50).map(connect).collect();
        let (open, (counted, counts)) = (Arc::new(()), mpsc::unbounded());
        let attend = move |stream, _| {
            let held = (stream, Arc::clone(&open));
            counted.unbounded_send(Arc::strong_count(&open) - 1).unwrap();
            async move {
                pending::<()>().await;
                drop(held);
            }
        };

        tokio::spawn(serve(listener, 2, pending(), attend));

        let counts: Vec<usize> = counts.take(clients.len()).collect().await;
        assert_eq!(counts.iter().max(), Some(&3));
    }
}
