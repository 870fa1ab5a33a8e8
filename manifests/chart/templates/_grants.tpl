{{/*
Takes (list $ NAMESPACE PURPOSE RULES), and gives the controller's account those rules outside its
own namespace. An empty NAMESPACE means the whole cluster.
*/}}
{{- define "fleetgate.grant" }}
{{- $top := index . 0 }}
{{- $namespace := index . 1 }}
{{- $name := printf "%s:%s" (include "fleetgate.qualified" $top) (index . 2) }}
{{- $kind := empty $namespace | ternary "ClusterRole" "Role" }}
{{- $metadata := dict "name" $name "labels" (include "fleetgate.labels" $top | fromYaml) }}
{{- if $namespace }}
{{- $_ := set $metadata "namespace" $namespace }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- index . 3 | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name | quote }}}
subjects:
  - kind: ServiceAccount
    name: {{ include "fleetgate.controller" $top | quote }}
    namespace: {{ $top.Release.Namespace | quote }}
{{- end }}

{{- define "fleetgate.registrationRules" -}}
{{ .Files.Get "rules/registrations.yaml" | trim }}
- apiGroups: [""]
  resources: [events]
  verbs: [get, create]
{{- end }}
