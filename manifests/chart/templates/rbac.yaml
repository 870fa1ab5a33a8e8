{{- /* `fleetgate doctor` checks the rights in rules/, from the same files. */}}
{{- $instance := include "fleetgate.instance" . }}
{{- range $role, $name := include "fleetgate.roles" . | fromYaml }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "fleetgate.metadata" (list $ $name) | nindent 2 }}
  {{- if and $.Values.serviceAccountAnnotations (ne $role "webhook") }}
  annotations:
    {{- toYaml $.Values.serviceAccountAnnotations | nindent 4 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "fleetgate.metadata" (list $ $name) | nindent 2 }}
rules:
  # For the addresses at which others reach the hub.
  - apiGroups: [""]
    resources: [services]
    resourceNames: [{{ $instance }}-dns{{ if ne $role "webhook" }}, {{ $instance }}-agents{{ end }}]
    verbs: [list, watch]
  {{- if eq $role "webhook" }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ $instance }}-identity, {{ $instance }}-webhook-tls]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ $instance }}-removals]
    verbs: [list, watch]
  - apiGroups: [fleetgate.dev]
    resources: [nameservers, routeslices, samenesspolicies, workloadclusters]
    verbs: [list, watch]
  - apiGroups: [fleetgate.dev]
    resources: [certificates, dnsrecords]
    verbs: [get, list, watch, create]
  # To note the deletion of a protected Ingress. A host's owner cannot be changed.
  - apiGroups: [fleetgate.dev]
    resources: [dnsrecords]
    verbs: [update]
  {{- else }}
  {{- $.Files.Get "rules/controller.yaml" | trim | nindent 2 }}
  {{- if eq $.Values.dns.provider "external-dns" }}
  {{- $.Files.Get "rules/external-dns.yaml" | trim | nindent 2 }}
  {{- end }}
  {{- if contains "/" $.Values.issuer }}
  {{- $.Files.Get "rules/cert-manager.yaml" | trim | nindent 2 }}
  - apiGroups: [cert-manager.io]
    resources: [issuers]
    verbs: [get]
  {{- else }}
  # To take hosts back from cert-manager after a change of issuer.
  - apiGroups: [cert-manager.io]
    resources: [certificates]
    verbs: [list, delete]
  {{- end }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "fleetgate.metadata" (list $ $name) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name | quote }}}
subjects:
  - kind: ServiceAccount
    name: {{ $name | quote }}
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
{{- range $namespace := without (uniq .Values.clusterNamespaces) .Release.Namespace }}
{{- include "fleetgate.grant" (list $ $namespace "registrations" (include "fleetgate.registrationRules" $)) }}
{{- end }}
{{- if hasPrefix "ClusterIssuer/" .Values.issuer }}
{{- /* Only so that a missing or broken issuer is named in conditions. */}}
{{- $names := list (trimPrefix "ClusterIssuer/" .Values.issuer) }}
{{- $rule := dict "apiGroups" (list "cert-manager.io") "resources" (list "clusterissuers") "resourceNames" $names "verbs" (list "get") }}
{{- include "fleetgate.grant" (list . "" "issuer" (list $rule | toYaml)) }}
{{- end }}
