{{- define "fleetgate.instance" -}}
{{- $instance := .Values.instance | default .Release.Name -}}
{{- if not (regexMatch "^[a-z]([-a-z0-9]{0,38}[a-z0-9])?$" $instance) -}}
{{- fail (printf "%q cannot name a hub: set instance to at most 40 letters, digits and dashes that start with a letter" $instance) -}}
{{- end -}}
{{- $instance -}}
{{- end -}}

{{/* For objects outside the release's namespace, where another release could use the same name. */}}
{{- define "fleetgate.qualified" -}}
fleetgate:{{ .Release.Namespace }}:{{ include "fleetgate.instance" . }}
{{- end -}}

{{/* A map from each role that runs to the name of its Deployment and account. */}}
{{- define "fleetgate.roles" -}}
{{- $instance := include "fleetgate.instance" . -}}
{{- if .Values.splitRoles -}}
controller: {{ $instance }}-controller
webhook: {{ $instance }}-webhook
{{- else -}}
all: {{ $instance | quote }}
{{- end -}}
{{- end -}}

{{/* The Deployment and account that hold the clusters' credentials. */}}
{{- define "fleetgate.controller" -}}
{{ include "fleetgate.instance" . }}{{ if .Values.splitRoles }}-controller{{ end }}
{{- end -}}

{{- define "fleetgate.webhookHost" -}}
{{ .Values.ingress.host | default (printf "%s-webhook.%s" (include "fleetgate.instance" .) .Values.zone) }}
{{- end -}}

{{/* The kind of the object that leads to the plain port. Empty if the hub ends TLS itself. */}}
{{- define "fleetgate.front" -}}
{{- if .Values.httpRoute.enabled }}HTTPRoute{{ else if .Values.ingress.enabled }}Ingress{{ end -}}
{{- end -}}

{{/* Empty if the hub reads its URL from the Ingress. */}}
{{- define "fleetgate.webhookURL" -}}
{{- .Values.webhook.url | default (.Values.httpRoute.enabled | ternary (printf "https://%s" .Values.httpRoute.host) "") -}}
{{- end -}}

{{- define "fleetgate.image" -}}
{{- with .Values.image -}}
{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end -}}
{{- end -}}

{{- define "fleetgate.selector" -}}
app.kubernetes.io/name: fleetgate
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "fleetgate.labels" -}}
{{ include "fleetgate.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* Takes (list $ NAME) for an object in the release's namespace. */}}
{{- define "fleetgate.metadata" -}}
name: {{ index . 1 | quote }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "fleetgate.labels" (first .) | nindent 2 }}
{{- end -}}
