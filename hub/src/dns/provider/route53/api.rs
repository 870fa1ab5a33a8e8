//! Calls to Route 53: their pace, the leader's fence, and what their errors mean.

use std::{error::Error, time::Duration};

use aws_sdk_route53::{
    Client,
    config::{
        ConfigBag, Credentials, Intercept, RuntimeComponents, http::HttpResponse,
        interceptors::BeforeTransmitInterceptorContextRef,
    },
    error::{BoxError, ProvideErrorMetadata, SdkError},
};
use fleetgate_shared::kubernetes::client::{NOT_LEADING, shortened};
use tokio::time::{Instant, sleep_until};

use crate::{
    aws,
    dns::provider::{Failure, Fault},
    store::writer::Gate,
};

/// Limits a zone to five requests a second. Route 53's rate limit is shared by the whole AWS account.
const PACE: Duration = Duration::from_millis(200);

pub(super) struct Api {
    pub(super) client: Client,
    next_request: Instant,
    /// The error code of the last call, if it had one.
    pub(super) last_code: Option<String>,
}

impl Api {
    pub(super) async fn new(gate: Gate, keys: Option<Credentials>) -> Self {
        let mut config =
            aws_sdk_route53::config::Builder::from(&aws::config().await).interceptor(Fenced(gate));
        if let Some(keys) = keys {
            config = config.credentials_provider(keys);
        }
        Self { client: Client::from_conf(config.build()), next_request: Instant::now(), last_code: None }
    }

    pub(super) async fn call<T, E: ProvideErrorMetadata + Error + 'static>(
        &mut self,
        request: impl Future<Output = Result<T, SdkError<E, HttpResponse>>>,
    ) -> Result<T, Failure> {
        sleep_until(self.next_request).await;
        self.next_request = Instant::now() + PACE;
        let outcome = request.await;
        self.last_code = outcome.as_ref().err().and_then(|error| error.code()).map(Into::into);
        outcome.map_err(|error| classify(&error))
    }
}

/// Checks that this replica still leads just before each attempt, since the SDK may wait for credentials or between
/// retries.
struct Fenced(Gate);

impl std::fmt::Debug for Fenced {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}

impl Intercept for Fenced {
    fn name(&self) -> &'static str {
        "Fenced"
    }

    fn read_before_transmit(
        &self,
        context: &BeforeTransmitInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        if context.request().method() == "GET" || self.0.is_open() { Ok(()) } else { Err(NOT_LEADING.into()) }
    }
}

fn classify<E: ProvideErrorMetadata + Error + 'static>(error: &SdkError<E, HttpResponse>) -> Failure {
    let Some(status) = error.raw_response().map(|response| response.status()) else {
        let cause = aws::root_cause(error);
        return Fault::Unavailable.because(format!(
            "Route 53 cannot be called: {cause}. Check the hub's AWS credentials and network"
        ));
    };
    let detail = shortened(error.message().unwrap_or_default().trim_end_matches('.'));
    match error.code() {
        Some("Throttling" | "ThrottlingException" | "PriorRequestNotComplete") => {
            Fault::Throttled.because("Route 53 throttles the account's requests; the hub tries again")
        }
        // An IAM policy can deny single names, so AccessDenied may concern only one host in the batch.
        Some(code @ ("InvalidChangeBatch" | "InvalidInput" | "AccessDenied")) => {
            Fault::Rejected.because(format!("Route 53 answers {code}: {detail}"))
        }
        Some("TooManyHealthChecks") => Fault::Refused
            .because("The AWS account has as many health checks as it may; ask for a higher quota"),
        // Leave out the message, which can quote the signed request with its time and session token.
        Some(code) if status.is_client_error() => Fault::Refused
            .because(format!("Route 53 answers {code}; check the hub's AWS credentials and the hosted zone")),
        _ => Fault::Unavailable.because(format!("Route 53 answers HTTP {}", status.as_u16())),
    }
}
