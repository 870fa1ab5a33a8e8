{{/*
How agents reach the TLS port: traefik, ingress-nginx or service. `fleetgate doctor` chooses alike.
`lookup` finds nothing under `helm template`, which leaves the class's name to go by.
*/}}
{{- define "fleetgate.agentsVia" -}}
{{- $via := .Values.agents.via -}}
{{- /* Never through the HTTPRoute: a Gateway that ignores BackendTLSPolicy would pass their tokens on unencrypted. */ -}}
{{- if ne (include "fleetgate.front" .) "Ingress" -}}
  {{- if not (has $via (list "" "service")) -}}
    {{- $needs := .Values.httpRoute.enabled | ternary "the Ingress, which httpRoute.enabled replaces" "ingress.enabled" -}}
    {{- fail (printf "agents.via=%s needs %s. Otherwise set agents.via=service" $via $needs) -}}
  {{- end -}}
  {{- $via = "service" -}}
{{- else if not $via -}}
  {{- $class := .Values.ingress.className | default (get .Values.ingress.annotations "kubernetes.io/ingress.class") -}}
  {{- $controller := $class | default "traefik" -}}
  {{- range (lookup "networking.k8s.io/v1" "IngressClass" "" "").items -}}
    {{- $isDefault := eq (dig "metadata" "annotations" "ingressclass.kubernetes.io/is-default-class" "" .) "true" -}}
    {{- if or (eq .metadata.name $class) (and (not $class) $isDefault) -}}
      {{- $controller = .spec.controller -}}
    {{- end -}}
  {{- end -}}
  {{- $apis := .Capabilities.APIVersions -}}
  {{- $via = "service" -}}
  {{- if and (contains "traefik" $controller) ($apis.Has "traefik.io/v1alpha1") -}}
    {{- $via = "traefik" -}}
  {{- /* F5's controller has a class named nginx too. */ -}}
  {{- else if or (contains "ingress-nginx" $controller) (and (eq $controller "nginx") (not ($apis.Has "k8s.nginx.org/v1"))) -}}
    {{- $via = "ingress-nginx" -}}
  {{- end -}}
{{- end -}}
{{- $via -}}
{{- end -}}

{{/* The name that the hub's own certificate always has. */}}
{{- define "fleetgate.certifiedHost" -}}
{{- if .Values.webhook.url -}}
{{ (urlParse .Values.webhook.url).hostname | lower }}
{{- else -}}
{{ include "fleetgate.webhookHost" . }}
{{- end -}}
{{- end -}}
