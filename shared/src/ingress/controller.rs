//! What is known of each Ingress controller: how it treats a `tls` entry that has no hosts, and whether it is a cloud's.

use std::collections::BTreeSet;

use k8s_openapi::api::networking::v1::IngressClass;
use kube::ResourceExt;

use crate::{
    route_kind::companion::Need,
    scope::{MAX_CLOUD_CLASSES, NO_CLASS},
};

const DEFAULT_CLASS: &str = "ingressclass.kubernetes.io/is-default-class";

/// The AWS Load Balancer Controller, and EKS Auto Mode's. GKE's controller has no IngressClass.
const CLOUD_CONTROLLERS: [&str; 2] = ["ingress.k8s.aws/alb", "eks.amazonaws.com/alb"];

struct Known {
    /// How an IngressClass's `spec.controller` starts.
    controller: &'static str,
    /// The class name that the controller serves even without an IngressClass. `None` if other controllers
    /// use that name too.
    class: Option<&'static str>,
    takes_classless: bool,
    need: fn() -> Need,
}

const KNOWN: [Known; 6] = [
    Known {
        controller: "projectcontour.io/",
        class: Some("contour"),
        takes_classless: true,
        need: || Need::Companion,
    },
    Known {
        controller: "haproxy-ingress.github.io/controller",
        class: Some("haproxy"),
        takes_classless: false,
        need: || Need::Companion,
    },
    Known {
        controller: "cilium.io/ingress-controller",
        class: Some("cilium"),
        takes_classless: false,
        need: || Need::CompanionWithAddress,
    },
    Known {
        controller: "openshift.io/ingress-to-route",
        class: Some("openshift-default"),
        takes_classless: true,
        need: || impossible("OpenShift"),
    },
    Known {
        controller: "istio.io/ingress-controller",
        class: Some("istio"),
        takes_classless: false,
        need: || impossible("Istio"),
    },
    Known {
        controller: "nginx.org/ingress-controller",
        class: None,
        takes_classless: false,
        need: || impossible("F5 NGINX"),
    },
];

/// What the controller of the class `name` needs to serve such an entry, given the cluster's IngressClasses.
pub(crate) fn need(classes: &[&IngressClass], name: Option<&str>) -> Need {
    let is_chosen = |class: &&&IngressClass| match name {
        Some(name) => class.name_any() == name,
        None => is_default(class),
    };
    let known = match (classes.iter().find(is_chosen), name, classes) {
        (Some(class), ..) => known(class),
        (None, Some(name), _) => KNOWN.iter().find(|known| known.class == Some(name)),
        (None, None, [only]) => known(only).filter(|known| known.takes_classless),
        (None, None, _) => None,
    };
    known.map_or(Need::Nothing, |known| (known.need)())
}

pub(crate) fn cloud_classes(classes: &[&IngressClass]) -> BTreeSet<String> {
    let clouds =
        classes.iter().filter(|class| controller(class).is_some_and(|it| CLOUD_CONTROLLERS.contains(&it)));
    let names = clouds.flat_map(|class| [Some(class.name_any()), is_default(class).then(|| NO_CLASS.into())]);
    names.flatten().take(MAX_CLOUD_CLASSES).collect()
}

pub fn is_default(class: &IngressClass) -> bool {
    class.annotations().get(DEFAULT_CLASS).is_some_and(|value| value == "true")
}

fn controller(class: &IngressClass) -> Option<&str> {
    class.spec.as_ref()?.controller.as_deref()
}

fn known(class: &IngressClass) -> Option<&'static Known> {
    let controller = controller(class)?;
    KNOWN.iter().find(|known| controller.starts_with(known.controller))
}

fn impossible(controller: &str) -> Need {
    Need::Impossible(format!(
        "{controller} cannot serve the host from a tls entry without hosts; replace cert-manager's annotation on \
         the Ingress with a Certificate for your own hosts, and list the host in any entry that you wrote for it"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn class(name: &str, controller: &str, is_default: bool) -> IngressClass {
        let metadata =
            serde_json::json!({"name": name, "annotations": {DEFAULT_CLASS: is_default.to_string()}});
        serde_json::from_value(serde_json::json!({"metadata": metadata, "spec": {"controller": controller}}))
            .unwrap()
    }

    #[test]
    fn a_clouds_class_is_found_by_its_controller_and_as_the_default_it_also_serves_no_class() {
        let public = class("public", "ingress.k8s.aws/alb", false);
        let auto = class("auto", "eks.amazonaws.com/alb", true);
        let nginx = class("nginx", "k8s.io/ingress-nginx", true);
        assert_eq!(Vec::from_iter(cloud_classes(&[&public, &nginx])), ["public"]);
        assert_eq!(Vec::from_iter(cloud_classes(&[&public, &auto])), [NO_CLASS, "auto", "public"]);
    }

    #[test]
    fn the_controller_of_a_class_counts_and_its_name_only_without_one() {
        let f5 = class("nginx", "nginx.org/ingress-controller", false);
        let misnamed = class("contour", "traefik.io/ingress-controller", false);
        assert_eq!(need(&[&f5, &misnamed], Some("nginx")), impossible("F5 NGINX"));
        assert_eq!(need(&[&f5, &misnamed], Some("contour")), Need::Nothing);
        assert_eq!(need(&[&f5], Some("contour")), Need::Companion);
        assert_eq!(need(&[], Some("nginx")), Need::Nothing);
        assert_eq!(need(&[&class("nginx", "k8s.io/ingress-nginx", true)], Some("nginx")), Need::Nothing);
    }

    #[test]
    fn a_controller_that_no_second_ingress_helps_is_named_with_the_remedy() {
        for (controller, product) in [
            ("openshift.io/ingress-to-route", "OpenShift"),
            ("istio.io/ingress-controller", "Istio"),
            ("nginx.org/ingress-controller", "F5 NGINX"),
        ] {
            let Need::Impossible(told) = need(&[&class("edge", controller, false)], Some("edge")) else {
                panic!("a second Ingress is made for {product}");
            };
            assert!(told.contains(product) && told.contains("a Certificate"), "{told}");
        }
    }

    #[test]
    fn an_ingress_without_a_class_goes_to_the_default_or_to_a_sole_controller_that_takes_it() {
        let contour = class("edge", "projectcontour.io/projectcontour/contour", false);
        let cilium = class("mesh", "cilium.io/ingress-controller", true);
        let istio = class("istio", "istio.io/ingress-controller", false);
        assert_eq!(need(&[&contour, &cilium], None), Need::CompanionWithAddress);
        assert_eq!(need(&[&contour], None), Need::Companion);
        assert_eq!(need(&[&istio], None), Need::Nothing);
        assert_eq!(need(&[&contour, &istio], None), Need::Nothing);
    }
}
