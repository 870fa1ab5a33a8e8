{{- $instance := include "fleetgate.instance" . -}}
# Enough for `fleetgate status` and `explain`. It reads no Secret, and is bound to nobody.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "fleetgate.metadata" (list . (printf "%s-viewer" $instance)) | nindent 2 }}
rules:
  - apiGroups: [fleetgate.dev]
    resources: [certificates, dnsrecords, fleetwebhooks, managedzones, nameservers, routeslices, samenesspolicies, workloadclusters]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ $instance }}-removals, {{ $instance }}-webhook]
    verbs: [get]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ $instance }}-leader]
    verbs: [get]
  - apiGroups: [cert-manager.io]
    resources: [certificates]
    verbs: [list]
