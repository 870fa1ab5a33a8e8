# Generated from ../workload/rbac.yaml by manifests/generate.sh. Do not edit.
apiVersion: v1
kind: Namespace
metadata:
  name: fleetgate-agent
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: fleetgate-agent
  namespace: fleetgate-agent
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fleetgate-agent
rules:
  # The UID of kube-system is the cluster's identity, and a protected Ingress yields to a terminating namespace.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  # Some Ingress controllers serve a host's certificate only from a second Ingress, which fleetgate makes.
  # The dry run that checks the webhook needs create too.
  - apiGroups: [networking.k8s.io]
    resources: [ingresses]
    verbs: [get, list, watch, patch, create, delete]
  - apiGroups: [networking.k8s.io]
    resources: [ingressclasses]
    verbs: [list, watch]
  # A host's key goes beside its Ingress, in any namespace. RBAC cannot narrow this by label.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [get, create]
  # Any name, since FleetWebhooks are delivered under theirs.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    verbs: [get, list, watch, create, patch, update, delete]
  # Optional: a policy keeps an Ingress's host through an update while the hub is down.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingadmissionpolicies, mutatingadmissionpolicybindings]
    verbs: [list, watch, create, update, delete]
  # Optional: a copy with no ready endpoint leaves DNS, and a Service of type LoadBalancer can have a host.
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  # Optional: a ManagedHost tells developers whether their host works.
  - apiGroups: [fleetgate.dev]
    resources: [managedhosts]
    verbs: [get, list, watch, create, update, delete]
  # Optional: Gateway API routes get hosts as Ingresses do.
  - apiGroups: [gateway.networking.k8s.io]
    resources: [httproutes, grpcroutes, tlsroutes]
    verbs: [get, list, watch, patch]
  # Optional: a route's host gets a listener of its own, in any namespace. A user's Gateway is only read.
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gateways, listenersets]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gatewayclasses]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fleetgate-agent
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: fleetgate-agent}
subjects:
  - {kind: ServiceAccount, name: fleetgate-agent, namespace: fleetgate-agent}
