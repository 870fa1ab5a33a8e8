{{- range $role, $name := include "fleetgate.roles" . | fromYaml }}
{{- $admits := ne $role "controller" }}
{{- $mountsCA := include "fleetgate.mountsCA" $ }}
{{- $keySecret := eq $role "webhook" | ternary "" $.Values.dns.rfc2136.keySecret }}
{{- $sidecar := eq $role "webhook" | ternary dict $.Values.dns.webhook.sidecar }}
{{- $sidecarVolumes := empty $sidecar | ternary list $.Values.dns.webhook.volumes }}
{{- $eabKey := eq $role "webhook" | ternary "" $.Values.acme.eab.keySecret }}
{{- $transferKey := $.Values.dns.transfer.keySecret }}
{{- $geo := $.Values.dns.geoDatabase.volume }}
{{- $selector := printf "%s\napp.kubernetes.io/component: %s" (include "fleetgate.selector" $) $role }}
{{- $annotations := deepCopy $.Values.podAnnotations }}
{{- if $mountsCA }}
{{- $_ := set $annotations "checksum/webhook-ca" (sha256sum $.Values.webhook.ca) }}
{{- end }}
{{- if $.Values.acme.ca }}
{{- $_ := set $annotations "checksum/acme-ca" (sha256sum $.Values.acme.ca) }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "fleetgate.metadata" (list $ $name) | nindent 2 }}
spec:
  replicas: {{ $.Values.replicas }}
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- $selector | nindent 8 }}
        {{- if $admits }}
        fleetgate.dev/admits: "true"
        {{- end }}
        {{- with $.Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with $annotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ $name | quote }}
      # A Service's variables would be named FLEETGATE_*, as the hub's flags are.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ include "fleetgate.gracePeriod" $ }}
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- $selector | nindent 14 }}
      {{- with $.Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- range $field := list "nodeSelector" "tolerations" "priorityClassName" }}
      {{- with get $.Values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      containers:
        - name: hub
          image: {{ include "fleetgate.image" $ | quote }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          args:
            - serve
            - --role={{ $role }}
            {{- include "fleetgate.arguments" $ | nindent 12 }}
          env:
            - name: FLEETGATE_HTTP_ADDR
              value: "{{ $.Values.listenAddress }}:8080"
            - name: FLEETGATE_DNS_ADDR
              value: "{{ $.Values.listenAddress }}:5353"
            - name: FLEETGATE_WEBHOOK_ADDR
              value: "{{ $.Values.listenAddress }}:8082"
            {{- if and $admits (include "fleetgate.front" $) }}
            - name: FLEETGATE_WEBHOOK_PLAIN_ADDR
              value: "{{ $.Values.listenAddress }}:8081"
            {{- end }}
            {{- with $.Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- with $.Values.envFrom }}
          envFrom:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: http, containerPort: 8080, protocol: TCP}
            - {name: dns, containerPort: 5353, protocol: UDP}
            - {name: dns-tcp, containerPort: 5353, protocol: TCP}
            - {name: webhook, containerPort: 8082, protocol: TCP}
            {{- if and $admits (include "fleetgate.front" $) }}
            - {name: webhook-plain, containerPort: 8081, protocol: TCP}
            {{- end }}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            {{- toYaml $.Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
      {{- if or $mountsCA $.Values.acme.ca $eabKey $keySecret $transferKey $geo }}
          volumeMounts:
            {{- if $mountsCA }}
            - {name: webhook-ca, mountPath: /etc/fleetgate/webhook, readOnly: true}
            {{- end }}
            {{- if $.Values.acme.ca }}
            - {name: acme-ca, mountPath: /etc/fleetgate/acme, readOnly: true}
            {{- end }}
            {{- if $eabKey }}
            - {name: acme-eab, mountPath: /etc/fleetgate/acme-eab, readOnly: true}
            {{- end }}
            {{- if $keySecret }}
            - {name: rfc2136, mountPath: /etc/fleetgate/rfc2136, readOnly: true}
            {{- end }}
            {{- if $transferKey }}
            - {name: transfer, mountPath: /etc/fleetgate/transfer, readOnly: true}
            {{- end }}
            {{- if $geo }}
            - {name: geo, mountPath: /etc/fleetgate/geo, readOnly: true}
            {{- end }}
      {{- end }}
      {{- with $sidecar }}
        {{- $context := dict "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true "capabilities" (dict "drop" (list "ALL")) "runAsUser" 65532 }}
        - {{ mergeOverwrite (dict "name" "dns-provider" "securityContext" $context) (deepCopy .) | toJson }}
      {{- end }}
      {{- if or $mountsCA $.Values.acme.ca $keySecret $transferKey $geo $sidecarVolumes }}
      volumes:
        {{- range $sidecarVolumes }}
        - {{ toJson . }}
        {{- end }}
        {{- with $geo }}
        - {{ merge (dict "name" "geo") . | toJson }}
        {{- end }}
        {{- if $eabKey }}
        - name: acme-eab
          secret:
            secretName: {{ quote $eabKey }}
        {{- end }}
        {{- if $transferKey }}
        - name: transfer
          secret:
            secretName: {{ quote $transferKey }}
        {{- end }}
        {{- if $keySecret }}
        - name: rfc2136
          secret:
            secretName: {{ quote $keySecret }}
        {{- end }}
        {{- if $mountsCA }}
        - name: webhook-ca
          configMap:
            name: {{ include "fleetgate.instance" $ }}-webhook-ca
        {{- end }}
        {{- if $.Values.acme.ca }}
        - name: acme-ca
          configMap:
            name: {{ include "fleetgate.instance" $ }}-acme-ca
        {{- end }}
      {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "fleetgate.metadata" (list $ $name) | nindent 2 }}
spec:
  maxUnavailable: 1
  # A broken hub must not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
{{- end }}
