//! Kubeconfigs and Argo CD Secrets. A client is built from each, and never called.

use fleetgate::clusters::registration::{argo, kubeconfig};
use fleetgate_shared::kubernetes::client;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::Config;

pub fn kubeconfig(bytes: &[u8]) {
    if let Ok(config) = kubeconfig::read(&String::from_utf8_lossy(bytes)) {
        drop(build_client(config));
    }
}

/// The first line is the key `server`, and the rest is `config`.
pub fn argo(bytes: &[u8]) {
    let values = bytes.splitn(2, |byte| *byte == b'\n').map(|value| ByteString(value.into()));
    let data = Some(["server".into(), "config".into()].into_iter().zip(values).collect());
    let own_cluster = Config::new("https://127.0.0.1:1".parse().unwrap());
    if let Ok((config, _)) = argo::read(&Secret { data, ..Secret::default() }, &own_cluster) {
        drop(build_client(config));
    }
}

/// Checks that the config runs no program and reads no file, and says whether kube builds a client from it.
pub(crate) fn build_client(mut config: Config) -> kube::Result<()> {
    let auth = &config.auth_info;
    assert!(auth.exec.is_none() && auth.auth_provider.is_none());
    assert!([&auth.token_file, &auth.client_certificate, &auth.client_key].iter().all(|file| file.is_none()));
    // Loading the system's roots would take most of the time.
    config.root_cert.get_or_insert_default();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    runtime.block_on(async { client::connect(config, || false).map(drop) })
}
