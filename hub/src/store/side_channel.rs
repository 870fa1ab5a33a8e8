//! A way to the hub's API server that has a thread of its own.

use std::future::pending;

use fleetgate_shared::kubernetes::client;
use kube::{Client, Config};
use tokio::runtime::{Builder, Handle};
use tokio_util::task::AbortOnDropHandle;

/// Its calls do not queue behind the replica's other tasks, of which thousands may be ready at once. The thread lasts as
/// long as the process.
pub(super) struct SideChannel {
    pub(super) client: Client,
    runtime: Handle,
}

impl SideChannel {
    pub(super) fn open(config: Config) -> anyhow::Result<Self> {
        let own = Builder::new_current_thread().enable_all().build()?;
        let runtime = own.handle().clone();
        std::thread::Builder::new().spawn(move || own.block_on(pending::<()>()))?;
        let entered = runtime.enter();
        let client = client::connect(config, || true)?;
        drop(entered);
        Ok(Self { client, runtime })
    }

    /// Runs calls of [`Self::client`]. Dropping the future ends them.
    pub(super) async fn call<T: Send + 'static>(
        &self,
        calls: impl Future<Output = kube::Result<T>> + Send + 'static,
    ) -> kube::Result<T> {
        let ended = AbortOnDropHandle::new(self.runtime.spawn(calls)).await;
        ended.map_err(|error| kube::Error::Service(error.into()))?
    }
}

#[cfg(test)]
mod tests {
    use std::{
        io::{Read, Write},
        net::TcpListener,
    };

    use super::*;

    #[tokio::test]
    async fn a_call_ends_while_the_callers_runtime_runs_no_task() {
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", server.local_addr().unwrap());
        let channel = SideChannel::open(Config::new(url.parse().unwrap())).unwrap();
        std::thread::spawn(move || {
            let (mut stream, _) = server.accept().unwrap();
            assert!(stream.read(&mut [0; 4096]).unwrap() > 0);
            stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok").unwrap();
        });

        let (client, request) = (channel.client.clone(), http::Request::new(Vec::new()));
        let call = channel.call(async move { client.request_text(request).await });
        assert_eq!(futures::executor::block_on(call).unwrap(), "ok");
    }
}
