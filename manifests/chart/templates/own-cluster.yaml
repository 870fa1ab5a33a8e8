{{- if .Values.ownCluster.enabled -}}
# Argo CD's format is the one that can say "this cluster" without a credential.
apiVersion: v1
kind: Secret
metadata:
  {{- include "fleetgate.metadata" (list . .Values.ownCluster.name) | nindent 2 }}
    {{- merge (dict "argocd.argoproj.io/secret-type" "cluster") .Values.ownCluster.labels | toYaml | nindent 4 }}
data:
  name: {{ .Values.ownCluster.name | b64enc }}
  server: {{ "https://kubernetes.default.svc" | b64enc }}
{{- include "fleetgate.grant" (list . "" "workload" (.Files.Get "rules/workload.yaml" | trim)) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ printf "%s:view" (include "fleetgate.qualified" .) | quote }}
  labels:
    {{- include "fleetgate.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  {{- .Files.Get "rules/managed-hosts-view.yaml" | trim | nindent 2 }}
{{- end }}
