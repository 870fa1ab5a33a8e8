mod tls;

use data_encoding::{BASE64, BASE64_MIME};
use k8s_openapi::ByteString;
use serde_json::{Value, json};

use super::*;

const TOKEN: &str = "s3cret-token";

fn register(name: &str, label: (&str, &str), data: &[(&str, &str)]) -> Option<Registration> {
    let secret = Secret {
        metadata: ObjectMeta {
            name: Some(name.into()),
            labels: Some([(label.0.into(), label.1.into())].into()),
            ..ObjectMeta::default()
        },
        data: Some(
            data.iter().map(|(key, text)| (key.to_string(), ByteString(text.as_bytes().into()))).collect(),
        ),
        ..Secret::default()
    };
    Registration::read(&secret, &Config::new("https://127.0.0.9".parse().unwrap()))
}

fn from_kubeconfig(text: &str) -> Result<Config, String> {
    register("east", (OWN_LABEL, "true"), &[("config", text)]).unwrap().config
}

fn from_argo(server: &str, config: &Value) -> Result<Config, String> {
    register("east", (ARGO_LABEL, "cluster"), &[("server", server), ("config", &config.to_string())])
        .unwrap()
        .config
}

fn kubeconfig(cluster: Value, user: Value) -> Value {
    json!({
        "clusters": [{"name": "c", "cluster": cluster}],
        "users": [{"name": "u", "user": user}, {"name": "unused", "user": {"exec": {"command": "aws"}}}],
        "contexts": [{"name": "only", "context": {"cluster": "c", "user": "u"}}],
    })
}

fn server() -> Value {
    json!({"server": "https://127.0.0.1:6443/k8s/clusters/c-1"})
}

#[test]
fn a_kubeconfig_is_read_however_it_was_saved() {
    let file = kubeconfig(server(), json!({"token": format!("{TOKEN}\n"), "exec": null, "tokenFile": ""}));
    let yaml = serde_saphyr::to_string(&file).unwrap();
    for text in [
        file.to_string(),
        format!("\u{feff}{file:#}").replace("  ", "\t"),
        format!("\u{feff}{}", yaml.replace('\n', "\r\n")),
        format!("\n# east\n---\n{yaml}\ncurrent-context: \"\"\n\n"),
        format!("{yaml}---\n"),
    ] {
        let config = from_kubeconfig(&text).unwrap_or_else(|cause| panic!("{cause}\n{text}"));
        assert_eq!(config.cluster_url, "https://127.0.0.1:6443/k8s/clusters/c-1");
        assert_eq!(json!(config.auth_info)["token"], TOKEN);
    }
}

#[test]
fn programs_and_files_are_refused_by_name() {
    for (field, value) in [
        ("exec", json!({"command": "true"})),
        ("auth-provider", json!({"name": "gcp"})),
        ("tokenFile", json!("token")),
        ("client-key", json!("key.pem")),
        ("client-certificate", json!("cert.pem")),
    ] {
        let refusal = from_kubeconfig(&kubeconfig(server(), json!({field: value})).to_string()).unwrap_err();
        assert!(refusal.contains(field), "{refusal}");
    }
    let cluster = json!({"server": "https://127.0.0.1", "certificate-authority": "ca.pem"});
    assert!(
        from_kubeconfig(&kubeconfig(cluster, json!({})).to_string())
            .unwrap_err()
            .contains("certificate-authority")
    );
    assert!(
        from_argo("https://127.0.0.1", &json!({"EXECPROVIDERCONFIG": {}}))
            .unwrap_err()
            .contains("execProviderConfig")
    );
}

#[test]
fn a_refusal_names_the_cause_and_quotes_no_credential() {
    let with = |cluster: Value| kubeconfig(cluster, json!({"token": TOKEN})).to_string();
    let two_contexts = json!({"contexts": [{"name": "a", "context": {}}, {"name": "b", "context": {}}]});
    for (text, cause) in [
        (format!("users:\n- user:\n    token: {TOKEN}: [\n"), "line 3"),
        (BASE64.encode(with(server()).as_bytes()), "base64 twice"),
        (two_contexts.to_string(), "current-context"),
        (with(json!({"server": format!("https://me:{TOKEN}@127.0.0.1")})), "holds a user"),
        (with(json!({"server": "http://cluster.invalid"})), "in the clear"),
        (with(json!({"server": format!("https://127.0.0.1/{}", "a".repeat(65_500))})), "too long"),
        (with(json!({"server": "https://127.0.0.1", "certificate-authority-data": "AAAA"})), "its CA"),
        (
            with(
                json!({"server": "https://127.0.0.1", "certificate-authority-data": "AAAA", "insecure-skip-tls-verify": true}),
            ),
            "turns off TLS",
        ),
    ] {
        let refusal = from_kubeconfig(&text).unwrap_err();
        assert!(refusal.contains(cause) && !refusal.contains(TOKEN), "{refusal}");
    }
}

#[test]
fn an_argo_config_is_read_as_go_reads_it() {
    let ca = rcgen::generate_simple_self_signed(["ca.test".to_owned()]).unwrap().cert;
    let tls =
        json!({"CAData": BASE64_MIME.encode(ca.pem().as_bytes()), "serverName": null, "insecure": false});
    let config = json!({"BearerToken": TOKEN, "tlsclientconfig": tls, "awsAuthConfig": null, "new": 1});
    let config = from_argo(" https://127.0.0.1:6443\n", &config).unwrap();
    assert_eq!(config.root_cert, Some(vec![ca.der().to_vec()]));
    assert_eq!(json!(config.auth_info)["token"], TOKEN);
    assert_eq!(
        from_argo("https://kubernetes.default.svc", &Value::Null).unwrap().cluster_url,
        "https://127.0.0.9"
    );
}

#[test]
fn an_eks_login_that_could_leak_or_cannot_work_is_refused() {
    let named = json!({"clusterName": "prod"});
    for (config, cause) in [
        (json!({"awsAuthConfig": named, "proxyUrl": "http://127.0.0.2:3128"}), "proxyUrl"),
        (json!({"awsAuthConfig": named, "tlsClientConfig": {"insecure": true}}), "insecure"),
        (json!({"awsAuthConfig": {"clusterName": "prod", "profile": "admin"}}), "profile"),
        (json!({"awsAuthConfig": {"clusterName": "prod", "roleARN": "admin"}}), "roleARN"),
        (json!({"awsAuthConfig": {"clusterName": "prod\nhost: other"}}), "clusterName"),
        (json!({"awsAuthConfig": "prod"}), "clusterName"),
    ] {
        let refusal = from_argo("https://127.0.0.1", &config).unwrap_err();
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn of_cluster_apis_secrets_only_the_kubeconfig_registers() {
    let named =
        |name: &str| register(name, (CLUSTER_API_LABEL, "east"), &[("value", "")]).map(|found| found.cluster);
    assert_eq!(named("east-kubeconfig").as_deref(), Some("east"));
    assert!(
        ["east-ca", "east-etcd", "east-sa", "east-user-kubeconfig"].iter().all(|name| named(name).is_none())
    );
}

#[test]
fn a_kubeconfig_is_found_under_the_key_of_each_tool_and_a_secret_without_one_is_told_the_keys() {
    let text = kubeconfig(server(), json!({"token": TOKEN})).to_string();
    let under = |key| register("east", (OWN_LABEL, "true"), &[(key, &text)]).unwrap().config;
    for key in ["kubeconfig", "value", "value.yaml", "config"] {
        assert_eq!(json!(under(key).unwrap().auth_info)["token"], TOKEN, "{key}");
    }
    assert_eq!(under("typo").unwrap_err(), "it has none of the keys kubeconfig, value, value.yaml, config");
}

#[test]
fn a_client_certificate_counts_however_the_file_was_saved_and_beside_an_empty_token() {
    let identity = rcgen::generate_simple_self_signed(["hub.test".to_owned()]).unwrap();
    let [certificate, key] =
        [identity.cert.pem(), identity.signing_key.serialize_pem()].map(|pem| BASE64.encode(pem.as_bytes()));
    let cluster = json!({"server": "https://127.0.0.1", "certificate-authority-data": certificate});
    let user = json!({"token": "", "client-certificate-data": certificate, "client-key-data": key});
    let file = kubeconfig(cluster, user);
    let yaml = serde_saphyr::to_string(&file).unwrap();
    for text in [
        format!("\u{feff}{yaml}"),
        yaml.replace('\n', "\r\n"),
        format!("{yaml}current-context: only\n"),
        file.to_string(),
    ] {
        let config = from_kubeconfig(&text).unwrap();
        assert_eq!(config.root_cert, Some(vec![identity.cert.der().to_vec()]));
        assert_eq!(
            json!(config.auth_info),
            json!({"client-certificate-data": certificate, "client-key-data": key})
        );
    }
}

#[tokio::test]
async fn a_client_is_built_from_every_form_of_certificate_and_key_that_is_accepted() {
    let trusted = include_str!("../../certificates/authority/tests/testdata/trusted.pem");
    let identity = rcgen::generate_simple_self_signed([]).unwrap();
    let plain = identity.cert.pem() + &identity.signing_key.serialize_pem();
    for bytes in [
        trusted.into(),
        plain.replace(" CERTIFICATE-", " X509 CERTIFICATE-").into_bytes(),
        plain.replace(" PRIVATE KEY-", " EC PRIVATE KEY-").into_bytes(),
        format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ] {
        let data = BASE64.encode(&bytes);
        let user = json!({"client-certificate-data": data, "client-key-data": data});
        let mut config = from_kubeconfig(&kubeconfig(server(), user).to_string()).unwrap();
        config.root_cert = Some(Vec::new());
        fleetgate_shared::kubernetes::client::connect(config, || false).unwrap();
    }
}

fn replacing_command(server: &str, known_as: &str) -> Option<String> {
    let config = json!({"execProviderConfig": {"command": "argocd-k8s-auth", "args": ["azure"]}}).to_string();
    let data = [("server", server), ("name", known_as), ("config", &config)];
    register("east", (ARGO_LABEL, "cluster"), &data)
        .unwrap()
        .replacing_command("fleetgate", |name| name.starts_with("west") && name != "west-3")
}

#[test]
fn the_command_that_replaces_a_plugin_has_a_free_valid_name_and_no_shell_syntax_of_the_secrets() {
    let long = "a".repeat(300);
    for (known_as, name) in [
        ("gke_Shop_eu\n", "gke-shop-eu"),
        ("east", "east-2"),
        ("west", "west-3"),
        ("$(`;`)", "cluster"),
        (&long, &long[..50]),
    ] {
        let expected =
            format!("fleetgate cluster add {name} --from KUBECONFIG --server 'https://127.0.0.1:6443'");
        assert_eq!(replacing_command(" https://127.0.0.1:6443/\n", known_as), Some(expected));
    }
    for server in
        ["https://127.0.0.1/';id;'", "https://127.0.0.1/$HOME", &format!("https://me:{TOKEN}@127.0.0.1")]
    {
        assert_eq!(replacing_command(server, "east"), None, "{server}");
    }
}

#[test]
fn only_a_secret_that_needs_a_plugin_is_replaced_and_only_by_one_for_the_same_server() {
    let of = |user: Value| {
        let text = kubeconfig(json!({"server": "https://LOCALHOST:443"}), user).to_string();
        register("east-kubeconfig", (CLUSTER_API_LABEL, "east"), &[("value", &text)]).unwrap().replacement
    };
    assert!(of(json!({"token": TOKEN})).is_none() && of(json!({"tokenFile": "token"})).is_none());

    let replacement = of(json!({"exec": {"command": "kubelogin"}})).unwrap();
    let is_met_by =
        |server: &str| replacement.is_met_by(&Servers::from_iter([&Config::new(server.parse().unwrap())]));
    assert!(is_met_by("https://localhost"));
    assert!(!is_met_by("https://localhost:6443") && !is_met_by("https://localhost/k8s/clusters/c-1"));
}
