//! `fleetgate mutate`: the webhook's mutation, offline.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    path::PathBuf,
};

use anyhow::{Context, anyhow};
use clap::Args;
use fleetgate_shared::{
    annotation::{LISTENERS, ZONE},
    api::ManagedZoneSpec,
    gateway::{self, Mode, OptIn, listeners, route::GatewayRoute},
    host_naming::{Zone, ZoneTerms},
    route_kind::RouteKind,
    route_type::RouteType,
    scope::Scope,
    with_kind,
};
use kube::{Resource, ResourceExt};
use plan::zone::ServedZone;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    Output, documents,
    output::{printable, warn},
};
use crate::{flag::glob, server::settings};

#[derive(Args)]
pub(crate) struct Mutate {
    /// A file of YAML documents or JSON, or - for stdin. It can be given more than once.
    #[arg(long = "filename", short, required = true, num_args = 1.., value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The hub's default zone. Others are read from the ManagedZones in the files, and from the annotation fleetgate.dev/zone.
    #[arg(long, env = "FLEETGATE_ZONE")]
    zone: Zone,
    /// As the hub's flag. With "" only routes that opt in are changed.
    #[arg(long, env = "FLEETGATE_MANAGE", default_value = "*", value_delimiter = ',', value_parser = glob, value_name = "GLOBS")]
    manage: Vec<String>,
    /// As the hub's flag.
    #[arg(long, env = "FLEETGATE_INGRESS_CLASSES", value_delimiter = ',', value_name = "CLASSES")]
    ingress_classes: Vec<String>,
    /// The annotation fleetgate.dev/listeners of the Gateways that are not in the files: ListenerSet, Gateway or External.
    #[arg(long, value_name = "MODE")]
    listeners: Option<Mode>,
    #[command(flatten)]
    output: Output,
}

impl Mutate {
    /// Prints nothing unless every document is valid, so that a pipe to kubectl never applies only some of them.
    pub(crate) fn run(self, instance: &str, namespace: Option<&str>) -> anyhow::Result<()> {
        let mut scope = settings::scope(instance, &self.zone, &self.manage, &self.ingress_classes);
        let files =
            self.files.iter().map(|file| documents::read(file)).collect::<anyhow::Result<Vec<_>>>()?;
        let mut documents = Vec::from_iter(files.into_iter().flatten());
        // A Gateway or a ManagedZone may come after its routes.
        let (mut gateways, mut zones) = (BTreeMap::new(), BTreeMap::new());
        for document in &mut documents {
            visit(&mut document.object, &mut |object| {
                self.note_gateways(object, namespace, &mut gateways)
                    .and_then(|()| note_zone(object, &mut zones))
                    .context(document.place.clone())
                    .map(|()| false)
            })?;
        }
        scope.gateways = gateways.into_iter().filter_map(|(path, opt_in)| Some((path, opt_in?))).collect();
        scope.zones = zones.into_values().filter(|terms| terms.domain != self.zone).collect();
        let (mut objects, mut yaml) = (Vec::new(), String::new());
        for mut document in documents {
            let place = &document.place;
            let is_changed =
                visit(&mut document.object, &mut |object| mutate(&scope, namespace, object, place))?;
            yaml.push_str("---\n");
            yaml.push_str(&match document.text.filter(|_| !is_changed) {
                Some(text) => text,
                None => serde_saphyr::to_string(&document.object)?,
            });
            objects.push(document.object);
        }
        if self.output.is_json() {
            self.output.manifests(&objects)
        } else {
            Ok(io::stdout().write_all(yaml.as_bytes())?)
        }
    }

    /// Notes how a Gateway has opted in, and assumes `--listeners` for those that a route only names.
    fn note_gateways(
        &self,
        object: &Value,
        namespace: Option<&str>,
        gateways: &mut BTreeMap<String, Option<OptIn>>,
    ) -> anyhow::Result<()> {
        if route_type(object).is_some_and(RouteType::is_of_gateway_api) {
            // A route that cannot be read is reported when it is mutated.
            for path in parse::<GatewayRoute>(object, namespace).iter().flat_map(gateway::route::gateways) {
                gateways.entry(path).or_insert(self.listeners.map(OptIn::from));
            }
        } else if group(object) == gateway::GROUP && object["kind"] == "Gateway" {
            let gateway: listeners::Listeners = parse(object, namespace)?;
            let path = format!("{}/{}", gateway.namespace().unwrap_or_default(), gateway.name_any());
            gateways.insert(path, listeners::opt_in(&gateway).transpose()?);
        }
        Ok(())
    }
}

/// Notes a ManagedZone, or assumes that the zone which a route names exists.
fn note_zone(object: &Value, zones: &mut BTreeMap<Zone, ZoneTerms>) -> anyhow::Result<()> {
    if group(object) == "fleetgate.dev" && object["kind"] == "ManagedZone" {
        let mut spec = object["spec"].clone();
        drop_unset(&mut spec);
        let spec: ManagedZoneSpec = serde_json::from_value(spec).context("the ManagedZone's spec")?;
        let terms = ServedZone::of(&spec, 0)?.terms;
        zones.insert(terms.domain.clone(), terms);
    } else if route_type(object).is_some()
        && let Some(Ok(domain)) = object["metadata"]["annotations"][ZONE].as_str().map(str::parse::<Zone>)
    {
        // It may be a shared one, where custom hosts are allowed.
        zones.entry(domain.clone()).or_insert(ZoneTerms { shared: true, ..ZoneTerms::open(domain) });
    }
    Ok(())
}

/// Calls `each` for an object, or for each one in a List. Returns whether any has changed.
fn visit(
    object: &mut Value,
    each: &mut dyn FnMut(&mut Value) -> anyhow::Result<bool>,
) -> anyhow::Result<bool> {
    let (version, kind) =
        (object["apiVersion"].clone(), object["kind"].as_str().unwrap_or_default().to_owned());
    let items = object.get_mut("items").and_then(Value::as_array_mut);
    let Some((items, of)) = items.zip(kind.strip_suffix("List")) else { return each(object) };
    // The items of a list from an API server may have no apiVersion or kind of their own.
    for item in items.iter_mut().filter_map(Value::as_object_mut).filter(|_| RouteType::named(of).is_some()) {
        item.entry("apiVersion").or_insert(version.clone());
        item.entry("kind").or_insert(of.into());
    }
    items.iter_mut().try_fold(false, |changed, item| Ok(visit(item, each)? | changed))
}

fn group(object: &Value) -> &str {
    object["apiVersion"].as_str().and_then(|version| version.split_once('/')).map_or("", |(group, _)| group)
}

fn route_type(object: &Value) -> Option<RouteType> {
    RouteType::named(object["kind"].as_str()?).filter(|kind| match kind.is_of_gateway_api() {
        true => group(object) == gateway::GROUP,
        false => object["apiVersion"] == kind.resource().api_version,
    })
}

/// Returns whether the object has changed.
fn mutate(scope: &Scope, namespace: Option<&str>, object: &mut Value, place: &str) -> anyhow::Result<bool> {
    let text = |value: &Value| printable(value.as_str().unwrap_or_default());
    let (version, kind) = (text(&object["apiVersion"]), text(&object["kind"]));
    match route_type(object) {
        // The webhook never changes a Service.
        Some(RouteType::Service) => {}
        Some(route_type) => {
            let subject = format!("{place}: {kind} {}", text(&object["metadata"]["name"]));
            return with_kind!(route_type, K => add_host::<K>(scope, namespace, object, &subject))
                .context(subject);
        }
        None => {
            let mut meant = RouteType::ALL.into_iter().filter(|it| *it != RouteType::Service);
            if let Some(meant) = meant.find(|it| kind.eq_ignore_ascii_case(it.as_str())) {
                let managed = meant.resource().api_version;
                warn(format!(
                    "{place}: {version} {kind} is left as it is; only {managed} {meant} is managed"
                ));
            }
        }
    }
    Ok(false)
}

/// The object as an API server would hand it to the webhook.
fn parse<K: Resource + DeserializeOwned>(object: &Value, namespace: Option<&str>) -> anyhow::Result<K> {
    let mut stored = object.clone();
    drop_unset(&mut stored);
    let mut parsed: K = serde_path_to_error::deserialize(stored).map_err(|error| {
        let is_text = error.path().to_string().starts_with("metadata.");
        anyhow!("{error}{}", if is_text { "; put quotes around true and numbers" } else { "" })
    })?;
    parsed.meta_mut().namespace.get_or_insert(namespace.unwrap_or("default").into());
    Ok(parsed)
}

fn add_host<K: RouteKind>(
    scope: &Scope,
    namespace: Option<&str>,
    object: &mut Value,
    subject: &str,
) -> anyhow::Result<bool> {
    let route: K = parse(object, namespace)?;
    let mut stored = object.clone();
    drop_unset(&mut stored);
    let is_guess = stored["metadata"]["namespace"].is_null() && namespace.is_none();
    let mutation = route.mutate(scope)?;
    mutation.warnings.iter().for_each(|warning| warn(format!("{subject}: {warning}")));
    if mutation.warnings.iter().any(|warning| warning.contains(LISTENERS)) {
        warn(format!(
            "{subject}: add the annotated Gateway to the files or, if it is not in them, give --listeners"
        ));
    }
    let stated = route.meta().namespace.as_deref().filter(|_| !is_guess);
    if let Some((namespace, claim)) = stated.zip(mutation.claim.as_ref())
        && let Err(refusal) = plan::admission::check_zone(scope, namespace, &claim.host)
    {
        warn(format!("{subject}: unless its host exists already, {refusal}"));
    }
    if is_guess && mutation.claim.as_ref().is_some_and(|claim| claim.chosen.is_none()) {
        warn(format!("{subject} names no namespace, so its host is right only in default; give --namespace"));
    }
    if route.meta().name.is_none() && mutation.claim.is_none() {
        // Without a name, `subject` already ends in a space.
        warn(format!("{subject}has no name to derive a host from; the hub adds one after it is created"));
    }
    let patch = mutation.patch(&route);
    if patch.is_empty() {
        return Ok(false);
    }
    json_patch::patch(&mut stored, &patch)?;
    *object = stored;
    Ok(true)
}

/// Removes the null and empty fields that an API server drops before calling webhooks. Templates often produce them.
fn drop_unset(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_unset),
        Value::Object(fields) => {
            fields.retain(|key, field| {
                let is_optional = ["host", "path", "name", "namespace", "secretName"].contains(&key.as_str());
                !(field.is_null() || (is_optional && *field == "") || (key == "number" && *field == 0))
            });
            for (key, field) in fields {
                match field.as_object_mut().filter(|_| key == "annotations" || key == "labels") {
                    Some(texts) => {
                        texts.values_mut().filter(|text| text.is_null()).for_each(|text| *text = "".into())
                    }
                    None => drop_unset(field),
                }
            }
        }
        _ => {}
    }
}
