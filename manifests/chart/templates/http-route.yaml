{{- if .Values.httpRoute.enabled -}}
{{- $route := .Values.httpRoute -}}
{{- if not $route.parentRefs -}}
{{- fail "set httpRoute.parentRefs to a Gateway's HTTPS listener, as in [{name: shared, namespace: infra, sectionName: https}]" -}}
{{- end -}}
{{- if regexMatch "^[0-9.]*$" $route.host -}}
{{- fail "set httpRoute.host to a DNS name outside the zone that the Gateway's listener has a certificate for" -}}
{{- end -}}
{{- if hasSuffix (printf ".%s" .Values.zone) (printf ".%s" $route.host) -}}
{{- fail (printf "the hub does not publish its own HTTPRoute, so %s would not resolve: set httpRoute.host to a name outside %s" $route.host .Values.zone) -}}
{{- end -}}
{{- $url := urlParse (include "fleetgate.webhookURL" .) -}}
{{- if or (ne (lower $url.hostname) $route.host) (trimSuffix "/" $url.path) -}}
{{- fail (printf "the HTTPRoute does not serve %s: unset webhook.url, or set it to https://%s:PORT" .Values.webhook.url $route.host) -}}
{{- end -}}
{{- $name := printf "%s-webhook" (include "fleetgate.instance" .) -}}
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  {{- include "fleetgate.metadata" (list . $name) | nindent 2 }}
  annotations:
    {{- merge (dict "mctc-component" "webhook") $route.annotations | toYaml | nindent 4 }}
spec:
  parentRefs:
    {{- toYaml $route.parentRefs | nindent 4 }}
  hostnames: [{{ quote $route.host }}]
  rules:
    {{- /* The path is narrow, so that no agent's token is ever passed on to the plain port. */}}
    - matches:
        - path: {type: PathPrefix, value: /clusters}
      backendRefs:
        {{- /* With the API server's defaults, which Argo CD would show as drift. */}}
        - {group: "", kind: Service, name: {{ $name }}, port: 8081, weight: 1}
{{- end }}
