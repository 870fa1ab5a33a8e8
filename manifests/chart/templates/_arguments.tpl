{{/* The flags that every role gets. An empty value passes no flag, so that defaults live in the hub alone. */}}
{{- define "fleetgate.arguments" -}}
{{- $namespaces := .Values.clusterNamespaces -}}
{{- if and $namespaces .Values.ownCluster.enabled -}}
{{- $namespaces = append $namespaces .Release.Namespace | uniq -}}
{{- end -}}
{{- $ca := .Values.webhook.ca -}}
{{- if include "fleetgate.mountsCA" . -}}
{{- $ca = "/etc/fleetgate/webhook/ca.crt" -}}
{{- else if .Values.httpRoute.enabled -}}
{{- /* With --webhook-url alone API servers would trust the hub's CA, which has not signed the Gateway's certificate. */ -}}
{{- $ca = "system" -}}
{{- end -}}
{{- $rfc2136 := .Values.dns.rfc2136 -}}
{{- if and (eq .Values.dns.provider "rfc2136") (not (and $rfc2136.server $rfc2136.keySecret)) -}}
{{- fail "the provider rfc2136 needs dns.rfc2136.server and dns.rfc2136.keySecret" -}}
{{- end -}}
{{- $webhook := .Values.dns.webhook -}}
{{- if ne (eq .Values.dns.provider "webhook") (not (empty (or $webhook.url $webhook.sidecar))) -}}
{{- fail "dns.provider=webhook goes with dns.webhook.url or dns.webhook.sidecar; set both or neither" -}}
{{- end -}}
{{- if and $webhook.sidecar (not $webhook.sidecar.image) -}}
{{- fail "dns.webhook.sidecar needs an image" -}}
{{- end -}}
{{- if and .Values.dns.transfer.notify (not .Values.dns.transfer.keySecret) -}}
{{- fail "dns.transfer.notify needs dns.transfer.keySecret" -}}
{{- end -}}
{{- $geo := .Values.dns.geoDatabase -}}
{{- if ne (empty $geo.volume) (empty $geo.file) -}}
{{- fail "set both dns.geoDatabase.volume and dns.geoDatabase.file" -}}
{{- end -}}
{{- if ne (empty .Values.acme.eab.keyID) (empty .Values.acme.eab.keySecret) -}}
{{- fail "set both acme.eab.keyID and acme.eab.keySecret" -}}
{{- end -}}
{{- $flags := dict
  "zone" (required "set zone to a domain given over to fleetgate, as in --set zone=apps.example.com" .Values.zone)
  "replace-zone" .Values.replaceZone
  "namespace" .Release.Namespace
  "instance" (include "fleetgate.instance" .)
  "manage" (join "," .Values.manage)
  "ingress-classes" (join "," .Values.ingressClasses)
  "gateway-namespaces" (join "," .Values.gatewayNamespaces)
  "cluster-namespaces" (join "," $namespaces)
  "cluster-selector" .Values.clusterSelector
  "argo-projects" (join "," .Values.argoProjects)
  "failure-policy" .Values.failurePolicy
  "retention" .Values.retention
  "removal-limit" (kindIs "invalid" .Values.removalLimit | ternary "" (.Values.removalLimit | int64 | toString))
  "shutdown-delay" .Values.shutdownDelay
  "resolver" .Values.resolver
  "page-clients" (join "," .Values.pageClients)
  "log-format" .Values.logFormat
  "issuer" .Values.issuer
  "acme-directory" .Values.acme.directory
  "acme-email" .Values.acme.email
  "acme-ca" (empty .Values.acme.ca | ternary "" "/etc/fleetgate/acme/ca.crt")
  "acme-eab-key-id" .Values.acme.eab.keyID
  "acme-eab-key-file" (empty .Values.acme.eab.keySecret | ternary "" "/etc/fleetgate/acme-eab/key")
  "acme-profile" .Values.acme.profile
  "acme-weekly-limit" (kindIs "invalid" .Values.acme.weeklyLimit | ternary "" (.Values.acme.weeklyLimit | int64 | toString))
  "webhook-url" (include "fleetgate.webhookURL" .)
  "webhook-ca" $ca
  "agent-hosts" (join "," .Values.agents.hosts)
  "dns-provider" .Values.dns.provider
  "dns-repair-interval" .Values.dns.repairInterval
  "rfc2136-server" $rfc2136.server
  "rfc2136-key-file" (empty $rfc2136.keySecret | ternary "" "/etc/fleetgate/rfc2136/tsig.key")
  "route53-zone-id" .Values.dns.route53.zoneId
  "route53-health-checks" (ternary "true" "" .Values.dns.route53.healthChecks)
  "external-dns-weights" .Values.dns.externalDns.weights
  "dns-webhook-url" $webhook.url
  "eks-servers" (join "," .Values.eks.servers)
  "eks-roles" (join "," .Values.eks.roles)
  "geo-database" (empty $geo.file | ternary "" (printf "/etc/fleetgate/geo/%s" $geo.file))
  "dns-ttl" .Values.dns.ttl
  "dns-nameservers" (join "," .Values.dns.nameservers)
  "dns-transfer-key-file" (empty .Values.dns.transfer.keySecret | ternary "" "/etc/fleetgate/transfer/tsig.key")
  "dns-notify" (join "," .Values.dns.transfer.notify)
  "dns-rate-limit" (kindIs "string" .Values.dns.rateLimit | ternary .Values.dns.rateLimit (int64 .Values.dns.rateLimit | toString))
-}}
{{- $arguments := list -}}
{{- range $flag, $value := $flags -}}
{{- if $value -}}
{{- $arguments = append $arguments (printf "--%s=%s" $flag $value) -}}
{{- end -}}
{{- end -}}
{{- concat $arguments .Values.extraArgs | toYaml -}}
{{- end -}}

{{- define "fleetgate.mountsCA" -}}
{{- if not (has .Values.webhook.ca (list "" "system")) }}true{{ end -}}
{{- end -}}

{{/* The shutdown delay, and 10 s to finish the calls under way. Never less than Kubernetes's default. */}}
{{- define "fleetgate.gracePeriod" -}}
{{- $milliseconds := 0 -}}
{{- $units := dict "ms" 1 "s" 1000 "m" 60000 "h" 3600000 -}}
{{- range regexFindAll "[0-9]+[a-z]+" .Values.shutdownDelay -1 -}}
{{- $milliseconds = add $milliseconds (mul (regexFind "[0-9]+" . | atoi) (get $units (regexFind "[a-z]+" .))) -}}
{{- end -}}
{{- max 30 (add 10 (div (add $milliseconds 999) 1000)) -}}
{{- end -}}
