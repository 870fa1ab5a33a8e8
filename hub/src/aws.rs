//! The hub's own AWS identity, from the SDK's usual sources.

use std::{error::Error, time::Duration};

use aws_config::{BehaviorVersion, ConfigLoader, SdkConfig, retry::RetryConfig, timeout::TimeoutConfig};
use aws_smithy_http_client::tls::{Provider, rustls_provider::CryptoMode};
use fleetgate_shared::{https, kubernetes::client::shortened};

const ATTEMPT_DEADLINE: Duration = Duration::from_secs(10);

/// Loads the AWS configuration. This may query the instance metadata service, so call it only when AWS is needed.
pub(crate) async fn config() -> SdkConfig {
    let config = loader().load().await;
    if config.region().is_some() {
        return config;
    }
    // Route 53 is global and EKS takes a token of any region, so the region only picks the partition.
    loader().region("us-east-1").load().await
}

/// Build every SDK provider through this loader. One that is built separately has no HTTP client, and panics.
fn loader() -> ConfigLoader {
    let http = aws_smithy_http_client::Builder::new().tls_provider(Provider::Rustls(CryptoMode::Ring));
    aws_config::defaults(BehaviorVersion::latest())
        .http_client(http.build_https())
        .retry_config(RetryConfig::standard().with_max_attempts(3))
        .timeout_config(TimeoutConfig::builder().operation_attempt_timeout(ATTEMPT_DEADLINE).build())
}

/// The innermost cause. The outer ones say only "dispatch failure", or hold a whole response.
pub(crate) fn root_cause(error: &(dyn Error + 'static)) -> String {
    let cause = https::root_cause(error);
    // Drop the request id, which would make the message different on every retry.
    shortened(cause.split(", aws_request_id").next().unwrap_or_default())
}
