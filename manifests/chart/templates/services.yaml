{{- $instance := include "fleetgate.instance" . -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "fleetgate.metadata" (list . (printf "%s-webhook" $instance)) | nindent 2 }}
  {{- with .Values.webhook.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  selector:
    {{- include "fleetgate.selector" . | nindent 4 }}
    fleetgate.dev/admits: "true"
  {{- if include "fleetgate.front" . }}
  type: ClusterIP
  ports:
    - {name: plain, port: 8081, targetPort: webhook-plain, protocol: TCP}
  {{- else }}
  type: {{ .Values.webhook.service.type }}
  ports:
    - {name: https, port: 443, targetPort: webhook, protocol: TCP}
  {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "fleetgate.metadata" (list . (printf "%s-dns" $instance)) | nindent 2 }}
  {{- with .Values.dns.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.dns.service.type }}
  {{- if eq .Values.dns.service.type "LoadBalancer" }}
  externalTrafficPolicy: {{ .Values.dns.service.externalTrafficPolicy }}
  {{- end }}
  {{- if and .Values.dns.service.loadBalancerClass (eq .Values.dns.service.type "LoadBalancer") }}
  loadBalancerClass: {{ quote .Values.dns.service.loadBalancerClass }}
  {{- end }}
  selector:
    {{- include "fleetgate.selector" . | nindent 4 }}
    fleetgate.dev/admits: "true"
  ports:
    {{- range $name, $protocol := dict "dns" "UDP" "dns-tcp" "TCP" }}
    - name: {{ $name }}
      port: 53
      targetPort: {{ $name }}
      protocol: {{ $protocol }}
      {{- with $.Values.dns.service.nodePort }}
      nodePort: {{ . }}
      {{- end }}
    {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "fleetgate.metadata" (list . (printf "%s-metrics" $instance)) | nindent 2 }}
spec:
  selector:
    {{- include "fleetgate.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: http, protocol: TCP}
