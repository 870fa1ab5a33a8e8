{{- $ingress := .Values.ingress -}}
{{- if eq (include "fleetgate.front" .) "Ingress" -}}
{{- if ne (empty $ingress.host) (empty $ingress.secretName) -}}
{{- fail "set ingress.host and ingress.secretName together, or neither for a host that the hub certifies" -}}
{{- end -}}
{{- $name := printf "%s-webhook" (include "fleetgate.instance" .) -}}
{{- $agents := printf "%s-agents" (include "fleetgate.instance" .) -}}
{{- $host := include "fleetgate.webhookHost" . -}}
{{- $spelledOut := or $ingress.host $ingress.explicit -}}
{{- $annotations := dict "mctc-component" "webhook" -}}
{{- if not $ingress.host -}}
{{- $_ := set $annotations "fleetgate.dev/host" $name -}}
{{- end -}}
{{- /* ingress-nginx's own limit is 1 MiB, and the hub takes 8. Other controllers ignore this, so it needs no detection. */ -}}
{{- $annotations = merge $annotations $ingress.annotations (dict "nginx.ingress.kubernetes.io/proxy-body-size" "8m") -}}

{{- /* The webhook's path is narrow, so that no agent's token is ever passed on to the plain port. */ -}}
{{- $via := include "fleetgate.agentsVia" . -}}
{{- $toWebhook := dict "path" "/clusters" "service" $name "port" "plain" -}}
{{- $toAgents := dict "path" "/agent" "service" $agents "port" "https" -}}
{{- $paths := eq $via "traefik" | ternary (list $toWebhook $toAgents) (list $toWebhook) -}}
{{- $ingresses := list (dict "name" $name "annotations" $annotations "paths" $paths) -}}
{{- if eq $via "ingress-nginx" -}}
{{- /* Its settings for a backend hold for a whole Ingress, so agents get a second one with the same host. */ -}}
{{- $verified := dict
  "nginx.ingress.kubernetes.io/backend-protocol" "HTTPS"
  "nginx.ingress.kubernetes.io/proxy-ssl-secret" (printf "%s/%s-ca" .Release.Namespace $agents)
  "nginx.ingress.kubernetes.io/proxy-ssl-name" (include "fleetgate.certifiedHost" .)
  "nginx.ingress.kubernetes.io/proxy-ssl-verify" "on"
  "nginx.ingress.kubernetes.io/proxy-ssl-verify-depth" "4"
-}}
{{- $ingresses = append $ingresses (dict "name" $agents "annotations" (merge $verified $annotations) "paths" (list $toAgents)) -}}
{{- end -}}

{{- range $ingresses }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "fleetgate.metadata" (list $ .name) | nindent 2 }}
  annotations:
    {{- toYaml .annotations | nindent 4 }}
spec:
  {{- with $ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  rules:
    {{- /* Never hostless: that would take the traffic of a user's hostless Ingress. */}}
    - host: {{ if $spelledOut }}{{ $host }}{{ else }}{{ $name }}.invalid{{ end }}
      http:
        paths:
          {{- range .paths }}
          - path: {{ .path }}
            pathType: Prefix
            backend:
              service:
                name: {{ .service }}
                port:
                  name: {{ .port }}
          {{- end }}
  {{- if $spelledOut }}
  tls:
    - hosts:
        - {{ $host }}
      secretName: {{ $ingress.secretName | default $host | quote }}
  {{- end }}
{{- end }}
{{- else if not (include "fleetgate.webhookURL" .) -}}
{{- fail "without the Ingress the hub cannot find its address: set webhook.url, or httpRoute.enabled" -}}
{{- end }}
