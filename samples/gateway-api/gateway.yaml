# The platform's Gateway, for Traefik with the ports of its chart. The annotation opts it in: each
# managed host gets a Gateway of its own beside its route, and this one is never written.
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata:
  name: shared
  namespace: infra
  annotations:
    fleetgate.dev/listeners: Gateway
spec:
  gatewayClassName: traefik
  listeners:
    - name: http
      protocol: HTTP
      port: 8000
      allowedRoutes:
        namespaces:
          from: All
    # The hosts' listeners take their port from this one. Its Secret is yours to create.
    - name: https
      protocol: HTTPS
      port: 8443
      tls:
        certificateRefs:
          - name: default-certificate
      allowedRoutes:
        namespaces:
          from: All
