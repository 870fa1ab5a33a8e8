//! A recording in an empty cluster with today's CRDs, and today's hub on it. The recorded fleet's
//! addresses are spare ones, so the hub reaches none of its clusters.

use data_encoding::BASE64;
use fleetgate_local_setup::{
    Cluster, Replica,
    cluster::Objects,
    net::https,
    resource::{
        CERTIFICATES, CONFIG_MAPS, DNS_RECORDS, FLEET_WEBHOOKS, INGRESSES, LEASES, MUTATING_WEBHOOKS,
        POLICIES, ROUTE_SLICES, Resource, SECRETS, WORKLOAD_CLUSTERS, items,
    },
    run,
};
use reqwest::{Client, Url};
use serde_json::{Value, json};

use super::{assert_keeps, recording::Recording};
use crate::fixture::{OwnControl, binary, eventually_equals, fleetgate_on, name};

/// Each with whether its status is a subresource.
const KINDS: [(Resource, bool); 10] = [
    (SECRETS, false),
    (CONFIG_MAPS, false),
    (LEASES, false),
    (INGRESSES, true),
    (CERTIFICATES, false),
    (DNS_RECORDS, false),
    (ROUTE_SLICES, false),
    (FLEET_WEBHOOKS, true),
    (POLICIES, true),
    (WORKLOAD_CLUSTERS, true),
];

pub(super) struct Restored {
    pub(super) recording: Recording,
    pub(super) hub: Replica,
    control: OwnControl,
}

impl Restored {
    /// Panics unless the API server stores every object whole. The hub is not started.
    pub(super) async fn from(recording: Recording) -> Self {
        let control = OwnControl::start("restored").await;
        control.0.install_crds(binary()).await.unwrap();
        control.0.create_namespace(recording.text("namespace")).await.unwrap();
        let restored = Self { hub: replica(control.0, &recording).await, recording, control };

        let mut count = 0;
        for (resource, has_subresource) in KINDS {
            let objects = restored.objects(resource);
            for object in restored.recording.on_hub(resource) {
                let mut stored = objects.create(object).await.unwrap();
                if has_subresource {
                    stored = objects.patch_status(&name(object), &object["status"]).await.unwrap();
                }
                let mut expected = object.clone();
                let assigned = json!({"uid": null, "creationTimestamp": null, "generation": null});
                json_patch::merge(&mut expected["metadata"], &assigned);
                assert_keeps(&format!("{} {}", resource.kind, name(object)), &expected, &stored);
                count += 1;
            }
        }
        assert_eq!(count, items(&restored.recording["hub"]).len(), "a kind was left out");
        restored
    }

    /// Returns once it leads.
    pub(super) async fn start_hub(&self) {
        // Its holder is gone, and the hub would wait for it to run out.
        self.objects(LEASES)
            .patch("fleetgate-leader", &json!({"spec": {"holderIdentity": null}}))
            .await
            .unwrap();
        self.hub.start().await.unwrap();
        eventually_equals("fleetgate_leader", 1.0, async || self.hub.metric("fleetgate_leader").await).await;
    }

    pub(super) fn objects(&self, resource: Resource) -> Objects<'_> {
        self.control.0.objects(resource, self.recording.text("namespace"))
    }

    pub(super) async fn command(&self, args: &[&str]) -> String {
        let mut command = fleetgate_on(self.control.0.kubeconfig_file());
        command.args(args).args(["--namespace", self.recording.text("namespace")]);
        run(command, "").await.unwrap()
    }

    /// For the hub's TLS port. By this process's clock its certificate may have expired.
    pub(super) fn client() -> Client {
        https::builder().no_proxy().tls_danger_accept_invalid_certs(true).tls_info(true).build().unwrap()
    }

    pub(super) fn url(&self, path: &str) -> String {
        format!("https://{}{path}", self.hub.webhook_addr())
    }

    /// `object` as it would be stored after a call with the token in the cluster's recorded configuration.
    pub(super) async fn admitted(&self, cluster: &str, old: Option<&Value>, object: &Value) -> Value {
        let configurations = self.recording.in_cluster(cluster, MUTATING_WEBHOOKS);
        let own = configurations.into_iter().find(|it| name(it) == "fleetgate").unwrap();
        let url = Url::parse(own["webhooks"][0]["clientConfig"]["url"].as_str().unwrap()).unwrap();
        let request = json!({
            "uid": "1",
            "kind": {"group": "networking.k8s.io", "version": "v1", "kind": "Ingress"},
            "resource": {"group": "networking.k8s.io", "version": "v1", "resource": "ingresses"},
            "operation": if old.is_some() { "UPDATE" } else { "CREATE" },
            "namespace": object["metadata"]["namespace"],
            "userInfo": {},
            "dryRun": true,
            "object": object,
            "oldObject": old,
        });
        let review =
            json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request});
        let reply = Self::client().post(self.url(url.path())).json(&review).send().await.unwrap();
        let response = &reply.error_for_status().unwrap().json::<Value>().await.unwrap()["response"];
        assert_eq!(response["allowed"], true, "{response}");

        let mut admitted = object.clone();
        if let Some(patch) = response["patch"].as_str() {
            let patch: json_patch::Patch =
                serde_json::from_slice(&BASE64.decode(patch.as_bytes()).unwrap()).unwrap();
            json_patch::patch(&mut admitted, &patch).unwrap();
        }
        admitted
    }
}

async fn replica(control: &Cluster, recording: &Recording) -> Replica {
    let mut args =
        vec!["serve", "--zone", recording.text("zone"), "--namespace", recording.text("namespace")];
    args.extend(items(&recording["flags"]).iter().map(|flag| flag.as_str().unwrap()));
    let hub = Replica::new(control.fleet(), binary(), &control.superuser("hub").unwrap(), &args).unwrap();
    hub.flag("webhook-plain-addr", hub.webhook_plain_addr());
    if let Some(ca) = recording["acmeCa"].as_str() {
        hub.flag("acme-ca", control.fleet().write("acme-ca.crt", ca).unwrap().display());
    }
    // It checks the endpoints of FleetWebhooks, whose names must not go to the system's resolver.
    let proxy = control.fleet().proxy().url();
    hub.process().configure(|command| command.env("HTTPS_PROXY", proxy).env("NO_PROXY", "127.0.0.0/8"));
    // So no certificate is due for renewal, and no host for release, however old the recording is.
    hub.set_clock(recording.text("time")).await.unwrap();
    hub
}
