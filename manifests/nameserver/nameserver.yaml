apiVersion: v1
kind: Namespace
metadata:
  name: fleetgate-nameserver
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
---
apiVersion: v1
kind: Service
metadata:
  name: fleetgate-nameserver
  namespace: fleetgate-nameserver
spec:
  type: LoadBalancer
  # Keeps each client's address, which the nearest cluster and the rate limit go by.
  externalTrafficPolicy: Local
  selector:
    app.kubernetes.io/name: fleetgate-nameserver
  ports:
    - {name: dns, port: 53, targetPort: dns, protocol: UDP}
    - {name: dns-tcp, port: 53, targetPort: dns-tcp, protocol: TCP}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: fleetgate-nameserver
  namespace: fleetgate-nameserver
spec:
  # The hub tracks one process for each token. For more, run another name server elsewhere.
  replicas: 1
  serviceName: fleetgate-nameserver
  # Otherwise a pod that never became ready would not be replaced when its image or settings are corrected.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: fleetgate-nameserver
  template:
    metadata:
      labels:
        app.kubernetes.io/name: fleetgate-nameserver
    spec:
      automountServiceAccountToken: false
      # A Service's variables would be named FLEETGATE_*, as the flags are.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: nameserver
          image: fleetgate:0.2.0
          args:
            - nameserver
            - serve
            - --state-dir=/var/lib/fleetgate
            - --token-file=/etc/fleetgate/token
            # Leave this out for a hub with a publicly trusted certificate.
            - --hub-ca=/etc/fleetgate/ca.crt
            # If clusters list countries or continents, mount a database and add --geo-database: see docs/traffic.md.
          env:
            - name: FLEETGATE_HUB_URL
              valueFrom:
                secretKeyRef: {name: fleetgate-nameserver, key: url}
            - name: FLEETGATE_HUB_ADDRESS
              valueFrom:
                secretKeyRef: {name: fleetgate-nameserver, key: address, optional: true}
          ports:
            - {name: dns, containerPort: 5353, protocol: UDP}
            - {name: dns-tcp, containerPort: 5353, protocol: TCP}
            - {name: http, containerPort: 8080, protocol: TCP}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 50m, memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: hub, mountPath: /etc/fleetgate, readOnly: true}
            - {name: state, mountPath: /var/lib/fleetgate}
      volumes:
        - name: hub
          secret:
            secretName: fleetgate-nameserver
  # The zone must outlast the pod, which may be replaced while the hub is down.
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
