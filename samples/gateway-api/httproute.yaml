# The Ingress of ../echo-service/echo.yaml as an HTTPRoute. It has the same name, so in the same
# namespace it gets the same host and certificate. See docs/gateway-api.md.
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: echo
spec:
  parentRefs:
    - name: shared
      namespace: infra
  hostnames:
    - echo.example.com
  rules:
    - backendRefs:
        - name: echo
          port: 5678
