//! A transport that offers HTTP/2, which kube's own does not. All of a cluster's watches then share one connection, where
//! they would take about sixteen.

use std::{error::Error, io, time::Duration};

use h2::Reason;
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Config,
    client::{Body, ClientBuilder, ConfigExt, DynBody},
};
use rustls::client::Resumption;
use tower::{BoxError, ServiceBuilder, ServiceExt, timeout::Timeout, util::BoxService};
use tower_http::timeout::ResponseBodyTimeoutLayer;

use super::client::{CONNECT_DEADLINE, READ_DEADLINE};

/// Longer than the time between two heartbeats, so that a connection that works is not pinged.
const PING_AFTER: Duration = Duration::from_secs(12);
/// Without an answer the connection is closed. Every further call would otherwise wait on the same dead one.
const PING_DEADLINE: Duration = Duration::from_secs(8);
/// What the server may send to a watch that is not being read.
const STREAM_WINDOW: u32 = 512 << 10;
/// More than all watches can take together, so that those which are not being read never hold up a call.
const CONNECTION_WINDOW: u32 = 64 * STREAM_WINDOW;

/// The type of kube's own stack of layers.
type Stack = BoxService<Request<Body>, Response<Box<DynBody>>, BoxError>;

/// Connects directly, whatever proxy the configuration names.
pub(super) fn builder(config: Config) -> kube::Result<ClientBuilder<Stack>> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    // A request's headers and body are separate frames, and the second would wait for the first's acknowledgement.
    tcp.set_nodelay(true);
    let mut tls = config.rustls_client_config()?;
    // The connection lasts, and a cache of sessions would take 15 KiB for each cluster.
    tls.resumption = Resumption::disabled();
    let mut tls = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
    if let Some(name) = config.tls_server_name.clone() {
        let name = name.try_into().map_err(|error| kube::Error::Service(BoxError::from(error)))?;
        tls = tls.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    let connector = Timeout::new(tls.enable_all_versions().wrap_connector(tcp), CONNECT_DEADLINE);
    let http = legacy::Client::builder(TokioExecutor::new())
        .timer(TokioTimer::new())
        .pool_timer(TokioTimer::new())
        .http2_keep_alive_interval(PING_AFTER)
        .http2_keep_alive_timeout(PING_DEADLINE)
        .http2_keep_alive_while_idle(true)
        .http2_initial_stream_window_size(STREAM_WINDOW)
        .http2_initial_connection_window_size(CONNECTION_WINDOW)
        .build::<_, Body>(connector.map_future(Box::pin));
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .layer(ResponseBodyTimeoutLayer::new(READ_DEADLINE))
        .map_err(BoxError::from)
        .service(http)
        .map_response(|response| {
            response.map(|body| Box::new(Box::pin(body.map_err(resumable))) as Box<DynBody>)
        });
    Ok(ClientBuilder::new(service.boxed(), config.default_namespace))
}

/// kube resumes a watch only after this kind of error, which is what a closed connection gives in HTTP/1.1.
fn resumable(error: BoxError) -> BoxError {
    if http2_cause(&*error).is_some_and(|cause| cause.is_io() || cause.is_go_away()) {
        io::Error::new(io::ErrorKind::UnexpectedEof, error).into()
    } else {
        error
    }
}

/// Whether the server says that it has not begun the call, as when it asks its clients to move to another.
pub(super) fn is_turned_away(error: &kube::Error) -> bool {
    http2_cause(error).is_some_and(|cause| {
        cause.reason() == Some(Reason::REFUSED_STREAM)
            || (cause.is_go_away() && cause.is_remote() && cause.reason() == Some(Reason::NO_ERROR))
    })
}

fn http2_cause<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a h2::Error> {
    anyhow::Chain::new(error).find_map(|cause| cause.downcast_ref())
}
