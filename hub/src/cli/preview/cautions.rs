//! Hosts that would work, but probably not as their owners mean them to.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use fleetgate_shared::{
    annotation::{HOST, HTTP01_SOLVER, MANAGED, MANAGED_HOSTS, NGINX_CANARY, SOURCE_HOST},
    ingress::is_default_class,
    kubernetes::{client, watch::list},
    scope::Scope,
};
use k8s_openapi::api::networking::v1::{Ingress, IngressClass};
use kube::{Api, Client, ResourceExt, api::ListParams};
use plan::removals::some_of;

/// No field says that a class is internal, so this goes by the words that people name one with.
const INTERNAL_WORDS: [&str; 5] = ["internal", "private", "intranet", "vpn", "tailscale"];
const INTERNAL_ANNOTATIONS: [(&str, &str); 2] = [
    ("alb.ingress.kubernetes.io/scheme", "internal"),
    ("appgw.ingress.kubernetes.io/use-private-ip", "true"),
];

/// The classes are left out if the account may not list them.
pub(super) async fn read(client: &Client) -> kube::Result<(Vec<Ingress>, Vec<IngressClass>)> {
    let classes = match list(&Api::<IngressClass>::all(client.clone()), ListParams::default()).await {
        Err(error) if client::status_code(&error) == Some(403) => Vec::new(),
        listed => listed?,
    };
    Ok((list(&Api::<Ingress>::all(client.clone()), ListParams::default()).await?, classes))
}

/// `hosts` has the host that each Ingress would have. Both it and the result are keyed by `namespace/name`.
pub(super) fn of(
    ingresses: &[Ingress],
    classes: &[IngressClass],
    hosts: &BTreeMap<String, String>,
    scope: &Scope,
) -> BTreeMap<String, Vec<String>> {
    let parts = ingresses.iter().filter(|it| it.metadata.deletion_timestamp.is_none() && !is_helper(it));
    let parts: Vec<Part<'_>> = parts.map(|ingress| Part::of(ingress, classes, hosts, scope)).collect();
    let mut sites: BTreeMap<Site<'_>, Vec<&Part<'_>>> = BTreeMap::new();
    for part in &parts {
        part.paths.keys().for_each(|host| sites.entry(part.site(host)).or_default().push(part));
    }
    let managed = parts.iter().filter(|part| part.host.is_some());
    let notes = managed.map(|part| {
        let split = part.source.and_then(|source| part.split(source, sites.get(&part.site(source))?));
        // The operator has chosen the zone for such a class.
        let has_zone =
            scope.zones.iter().flat_map(|zone| &zone.classes).any(|it| Some(it.as_str()) == part.class);
        let internal = part.internal(classes).filter(|_| !has_zone);
        (part.name.clone(), split.into_iter().chain(internal).collect())
    });
    notes.collect()
}

/// A class, a host and, for the rules without a host, their namespace.
type Site<'a> = (Option<&'a str>, &'a str, Option<&'a str>);

/// One Ingress, as a part of a site that may be spread over several.
struct Part<'a> {
    ingress: &'a Ingress,
    name: String,
    class: Option<&'a str>,
    host: Option<&'a String>,
    /// The host whose rules the managed host mirrors. It is empty for a rule without one.
    source: Option<&'a str>,
    /// By host, for the user's own hosts.
    paths: BTreeMap<&'a str, BTreeSet<&'a str>>,
}

impl<'a> Part<'a> {
    fn of(
        ingress: &'a Ingress,
        classes: &'a [IngressClass],
        hosts: &'a BTreeMap<String, String>,
        scope: &Scope,
    ) -> Self {
        let name = format!("{}/{}", ingress.namespace().unwrap_or_default(), ingress.name_any());
        let default = classes.iter().find(|class| is_default_class(class));
        let class = annotation(ingress, "kubernetes.io/ingress.class")
            .or(ingress.spec.as_ref().and_then(|spec| spec.ingress_class_name.as_deref()))
            .or(default.and_then(|class| class.metadata.name.as_deref()));
        let named = annotation(ingress, SOURCE_HOST);
        let (mut source, mut paths) = (None, BTreeMap::<_, BTreeSet<_>>::new());
        for rule in ingress.spec.iter().flat_map(|spec| spec.rules.iter().flatten()) {
            let host = rule.host.as_deref().unwrap_or_default();
            let is_managed =
                scope.reserved_zone_of(host).is_some() || hosts.get(&name).is_some_and(|it| it == host);
            for path in rule.http.iter().flat_map(|http| &http.paths).filter(|_| !is_managed) {
                source =
                    source.or(named.is_none_or(|named| named.eq_ignore_ascii_case(host)).then_some(host));
                paths.entry(host).or_default().insert(path.path.as_deref().unwrap_or("/"));
            }
        }
        Self { ingress, host: hosts.get(&name), name, class, source, paths }
    }

    fn site(&self, host: &'a str) -> Site<'a> {
        (self.class, host, self.ingress.metadata.namespace.as_deref().filter(|_| host.is_empty()))
    }

    /// `site` has every Ingress with paths for `source`.
    fn split(&self, source: &str, site: &[&Self]) -> Option<String> {
        let paths = |part: &Self| part.paths.get(source).cloned().unwrap_or_default();
        let together = site.iter().filter(|part| part.host == self.host && part.source == Some(source));
        let served: BTreeSet<&str> = together.flat_map(|part| paths(part)).collect();
        let apart: Vec<&&Self> = site.iter().filter(|part| !paths(part).is_subset(&served)).collect();
        let is_elsewhere = |part: &&&Self| part.ingress.metadata.namespace != self.ingress.metadata.namespace;
        let remedy = if apart.iter().any(is_elsewhere) {
            format!(
                "a host belongs to one namespace, so move the parts into one and give them the same {HOST}"
            )
        } else {
            format!("give all parts the same {HOST}")
        };
        (!apart.is_empty()).then(|| {
            format!(
                "{} is split over several Ingresses, so this host would lack the paths of {}; {remedy}",
                if source.is_empty() { "the site without a host" } else { source },
                some_of(apart.iter().map(|part| &part.name)),
            )
        })
    }

    fn internal(&self, classes: &[IngressClass]) -> Option<String> {
        let says_so = |text: &str| INTERNAL_WORDS.iter().any(|word| text.to_ascii_lowercase().contains(word));
        let listed = classes.iter().find(|class| class.metadata.name.as_deref() == self.class);
        let controller = listed.and_then(|class| class.spec.as_ref()?.controller.as_deref());
        let is_annotated = |(key, value): &(&str, &str)| {
            annotation(self.ingress, key).is_some_and(|found| found.eq_ignore_ascii_case(value))
        };
        let sign = if let Some(class) =
            self.class.filter(|class| says_so(class) || controller.is_some_and(says_so))
        {
            format!("the class {class} looks internal")
        } else if let Some((key, _)) = INTERNAL_ANNOTATIONS.into_iter().find(is_annotated) {
            format!("{key} makes its load balancer internal")
        } else if annotation(self.ingress, MANAGED_HOSTS).is_none() && self.has_only_private_addresses() {
            // A whole fleet may be private, so this is said only until the Ingress has its host.
            "its load balancer has only internal addresses".into()
        } else {
            return None;
        };
        Some(format!(
            "{sign}, and the host would be a public name for it; if that is not meant, leave its class out of \
             --ingress-classes, or set {MANAGED} to \"false\""
        ))
    }

    fn has_only_private_addresses(&self) -> bool {
        let balancers = self.ingress.status.iter().flat_map(|status| &status.load_balancer);
        let entries = balancers.flat_map(|balancer| balancer.ingress.iter().flatten());
        let mut addresses = entries.filter_map(|it| it.ip.as_ref().or(it.hostname.as_ref())).peekable();
        addresses.peek().is_some()
            && addresses.all(|address| match address.parse() {
                Ok(IpAddr::V4(address)) => {
                    address.is_private() || matches!(address.octets(), [100, 64..=127, ..])
                }
                Ok(IpAddr::V6(address)) => address.is_unique_local(),
                // As AWS names its internal load balancers.
                Err(_) => address.starts_with("internal-"),
            })
    }
}

/// Canaries and cert-manager's solvers share a site's host without being a part of it.
fn is_helper(ingress: &Ingress) -> bool {
    annotation(ingress, NGINX_CANARY).is_some() || ingress.labels().contains_key(HTTP01_SOLVER)
}

fn annotation<'a>(ingress: &'a Ingress, key: &str) -> Option<&'a str> {
    ingress.annotations().get(key).map(|value| value.trim())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// `more` is merged into it.
    fn ingress(name: &str, host: &str, path: &str, more: Value) -> Ingress {
        let (namespace, name) = name.split_once('/').unwrap();
        let rule =
            json!({"host": host, "http": {"paths": [{"path": path, "pathType": "Prefix", "backend": {}}]}});
        let mut ingress =
            json!({"metadata": {"namespace": namespace, "name": name}, "spec": {"rules": [rule]}});
        json_patch::merge(&mut ingress, &more);
        serde_json::from_value(ingress).unwrap()
    }

    fn class(name: &str) -> Value {
        json!({"spec": {"ingressClassName": name}})
    }

    fn annotated(key: &str, value: &str) -> Value {
        json!({"metadata": {"annotations": {key: value}}})
    }

    /// The notes on `a/one`. An Ingress's host is its name, unless it has chosen one.
    fn notes(ingresses: &[Ingress]) -> String {
        let default =
            json!({"name": "edge", "annotations": {"ingressclass.kubernetes.io/is-default-class": "true"}});
        let classes = json!([
            {"metadata": default},
            {"metadata": {"name": "second"}, "spec": {"controller": "k8s.io/internal-ingress-nginx"}},
        ]);
        let hosts = ingresses.iter().map(|it| {
            let host = annotation(it, HOST).map_or(it.name_any(), str::to_owned);
            (format!("{}/{}", it.namespace().unwrap(), it.name_any()), host)
        });
        let classes: Vec<IngressClass> = serde_json::from_value(classes).unwrap();
        let scope = crate::server::settings::scope("fleetgate", &"apps.test".parse().unwrap(), &[], &[]);
        of(ingresses, &classes, &hosts.collect(), &scope)["a/one"].join("; ")
    }

    #[test]
    fn a_site_is_split_if_another_host_gets_other_paths_of_it() {
        let none = || json!({});
        for (host, other, expected) in [
            ("shop.test", ingress("a/two", "shop.test", "/api", none()), "a/two; give all parts"),
            ("shop.test", ingress("a/two", "shop.test", "/api", class("edge")), "a/two; give all parts"),
            (
                "shop.test",
                ingress("b/two", "shop.test", "/api", none()),
                "b/two; a host belongs to one namespace",
            ),
            ("", ingress("a/two", "", "/api", none()), "the site without a host"),
            ("", ingress("b/two", "", "/api", none()), ""),
            ("shop.test", ingress("a/two", "shop.test", "/", none()), ""),
            ("shop.test", ingress("a/two", "blog.test", "/api", none()), ""),
            ("shop.test", ingress("a/two", "shop.test", "/api", class("other")), ""),
            ("shop.test", ingress("a/two", "shop.test", "/api", annotated(HOST, "one")), ""),
            (
                "shop.test",
                ingress("a/two", "shop.test", "/b", annotated("nginx.ingress.kubernetes.io/canary", "true")),
                "",
            ),
        ] {
            let said = notes(&[ingress("a/one", host, "/", none()), other.clone()]);
            assert!(
                said.contains(expected) && said.is_empty() == expected.is_empty(),
                "{said:?} for {other:?}"
            );
        }
    }

    #[test]
    fn an_ingress_is_internal_by_its_class_its_annotations_or_its_addresses() {
        let at = |entries: Value| json!({"status": {"loadBalancer": {"ingress": entries}}});
        for (more, expected) in [
            (class("nginx-internal"), "the class nginx-internal"),
            (class("second"), "the class second"),
            (annotated("kubernetes.io/ingress.class", "gce-internal"), "the class gce-internal"),
            (annotated("alb.ingress.kubernetes.io/scheme", "internal"), "scheme"),
            (
                at(json!([{"ip": "10.0.0.1"}, {"ip": "fd00::1"}, {"hostname": "internal-a.test"}])),
                "addresses",
            ),
            (at(json!([{"ip": "10.0.0.1"}, {"ip": "192.0.2.1"}])), ""),
            (annotated("alb.ingress.kubernetes.io/scheme", "internet-facing"), ""),
            (class("nginx"), ""),
        ] {
            let said = notes(&[ingress("a/one", "shop.test", "/", more.clone())]);
            assert!(said.contains(expected) && said.is_empty() == expected.is_empty(), "{said:?} for {more}");
        }
    }
}
