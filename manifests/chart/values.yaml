# Required. A domain given over to fleetgate; managed hosts are single labels under it.
zone: ""
# The former zone, to confirm a change of zone. Its records and keys are deleted.
replaceZone: ""

# Names this release's objects, and its webhook configuration in every workload cluster.
# Default: the release's name. Two hubs that share a cluster need different ones.
instance: ""

# A release's chart names its own image here. From a checkout, build the Dockerfile, push it, and name it here.
image:
  repository: localhost/fleetgate
  # Default: the chart's appVersion. It may end in @sha256:DIGEST.
  tag: ""
  # Wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

# Namespaces (globs) whose Ingresses are managed without asking.
manage: []
# Narrows `manage` to these Ingress classes.
ingressClasses: []
# The platform's namespaces (globs), whose Gateways may have a wildcard listener in the zone, or name a custom host.
gatewayNamespaces: []
# Where registration Secrets are looked for. Default: the release's namespace.
# They must exist, and the hub may read every Secret in them.
clusterNamespaces: []
# A label selector on registration Secrets.
clusterSelector: ""
# The Argo CD projects (globs) whose cluster Secrets may join. A Secret without a project always may.
argoProjects: []
# What API servers do while the hub is down: protect (the default), ignore or fail.
failurePolicy: ""
# How long an unused host keeps its name and certificate. Default: 10m.
retention: ""
# A removal that takes the last address from more hosts than this waits for `fleetgate confirm`. Default: 10.
removalLimit: null
# The name server (IP:PORT) for load-balancer names and custom hosts' proofs. Default: the pod's.
resolver: ""

# Who signs hosts' certificates: builtin (the default), acme, Issuer/NAME, ClusterIssuer/NAME, or
# KIND.GROUP/NAME for an external issuer of cert-manager. An Issuer must be in the release's namespace.
issuer: ""
acme:
  # Default: Let's Encrypt. Using a server accepts its terms of service.
  directory: ""
  # The account's contact.
  email: ""
  # PEM text: the roots of a private server's own HTTPS. Default: the system's.
  ca: ""
  # External account binding, for a CA that asks for it. Set both or neither.
  eab:
    keyID: ""
    # A Secret in the release's namespace. Its entry `key` holds the HMAC key, in base64url as the CA shows it.
    keySecret: ""
  # The profile of the certificates, such as tlsserver. Default: the server's.
  profile: ""
  # New certificates a week for a registered domain, for doctor and an alert. Default: 50 for Let's Encrypt, else 0,
  # which turns their warnings off.
  weeklyLimit: null

# Runs `--role webhook` and `--role controller` as two Deployments with an account each, so that the
# pods that answer calls from outside can read neither cluster credentials nor the CA's key.
splitRoles: false

# Registers the cluster that the hub runs in, and gives the hub's account a workload account's access.
ownCluster:
  enabled: false
  name: hub
  labels: {}

# How API servers reach the webhook. The hub reads its URL from this Ingress.
ingress:
  enabled: true
  className: ""
  annotations: {}
  # A host of your own and the TLS Secret for it. Default: <instance>-webhook.<zone>, certified by the hub.
  host: ""
  secretName: ""
  # When false, the Ingress has the host <instance>-webhook.invalid, for a tool such as kustomize to put the
  # zone into. If none does, the hub adds its managed host.
  explicit: true

# A Gateway API route in place of the Ingress, whose values then have no effect. The Gateway's listener ends TLS.
httpRoute:
  enabled: false
  # Required. An HTTPS listener, such as [{name: shared, namespace: infra, sectionName: https}].
  parentRefs: []
  # Required. A name outside the zone, which your DNS points at the Gateway and the listener's certificate covers.
  host: ""
  annotations: {}

webhook:
  # The base URL that API servers call. Required with neither an Ingress nor an HTTPRoute.
  # With an HTTPRoute, set it only for a port other than 443.
  url: ""
  # `system` or PEM text, when something other than the hub or its Ingress ends TLS. Default with an HTTPRoute: system.
  ca: ""
  # Applies with neither an Ingress nor an HTTPRoute: the Service then leads to the hub's own TLS port.
  service:
    type: ClusterIP
    annotations: {}

# How agents reach the hub's TLS port. The plain port behind the Ingress or HTTPRoute does not serve them.
agents:
  # traefik or ingress-nginx: at the webhook's URL, and that controller verifies the hub's certificate.
  # service: at the Service below. Default: by the controller of the Ingress's class. An HTTPRoute needs this one.
  via: ""
  # The Service <instance>-agents. For `via: service` it needs an outside address.
  service:
    type: ClusterIP
    annotations: {}
    # 0 lets the cluster choose.
    nodePort: 0
  # The names or IPs by which agents call that Service, for the hub's certificate. Default: its addresses.
  hosts: []

dns:
  # Default: 10s.
  ttl: ""
  # NAME or NAME=IP for each of the zone's NS records. Default: ns.<zone>.
  # A name inside the zone without an IP gets the addresses of the Service below.
  nameservers: []
  # UDP answers a second for one name to one /24 or /56. 0 is no limit. Default: 1000.
  rateLimit: ""
  # A database in MaxMind's format, for the countries and continents in WorkloadClusters' spec.clients.
  geoDatabase:
    # Any volume that every replica can mount, such as {persistentVolumeClaim: {claimName: geoip}}.
    volume: {}
    # Its path in that volume, such as GeoLite2-Country.mmdb.
    file: ""
  # Zone transfers to secondary name servers.
  transfer:
    # A Secret whose entry tsig.key is what tsig-keygen writes.
    keySecret: ""
    # The secondaries that are sent NOTIFY, as IP:PORT.
    notify: []
  # Where records are published besides the hub's own server: rfc2136, route53, external-dns or webhook.
  provider: ""
  # How often the provider's zone is checked for drift. Default: 30s.
  repairInterval: ""
  rfc2136:
    # The primary, as IP:PORT.
    server: ""
    # A Secret whose entry tsig.key is what tsig-keygen writes.
    keySecret: ""
  route53:
    # Default: the hosted zone that is named as the zone, or as its closest parent.
    zoneId: ""
    # Route 53's own health checks, so that records fail over without the hub. AWS charges for each.
    healthChecks: false
  externalDns:
    # none (the default), or aws when external-dns writes to Route 53.
    weights: ""
  # A server that speaks external-dns's provider protocol. Set url, sidecar or both.
  webhook:
    # Default with a sidecar: http://localhost:8888.
    url: ""
    # A container that runs beside each hub that may lead, with at least an image. It must listen on localhost only,
    # since the protocol has no authentication, and not on the hub's ports 5353 and 8080 to 8082.
    sidecar: {}
    # Volumes for the sidecar's volumeMounts.
    volumes: []
  # It carries UDP and TCP on port 53. values-eks.yaml, values-gke.yaml and values-aks.yaml have what each cloud needs for that.
  service:
    type: LoadBalancer
    # For a LoadBalancer. Local keeps each query's source address, which the nearest cluster and the rate limit go by.
    externalTrafficPolicy: Local
    # Kubernetes refuses to change it once the Service exists.
    loadBalancerClass: ""
    annotations: {}
    # 0 lets the cluster choose.
    nodePort: 0

# What Argo CD Secrets with awsAuthConfig may ask of the hub's AWS identity. Both are globs.
eks:
  # Default: *.eks.amazonaws.com and *.eks.amazonaws.com.cn.
  servers: []
  # ARNs. Default: none.
  roles: []

# Who may read the status page besides `kubectl port-forward`: the addresses or CIDRs of a proxy with a login.
pageClients: []

# text (the default) or json.
logFormat: ""

# Objects for the Prometheus Operator, whose CRDs must be installed.
monitoring:
  serviceMonitor: false
  # How often it scrapes. Default: the Prometheus's own.
  interval: ""
  # The alerts of monitoring/alerts.yaml. They cover every hub that the Prometheus scrapes.
  prometheusRule: false
  # On both, for the Prometheus's selectors. kube-prometheus-stack wants `release: <its release>`.
  labels: {}

# On the account of the pods that may lead, such as eks.amazonaws.com/role-arn.
serviceAccountAnnotations: {}

# The address that every port is bound on. IPv6 clusters need "[::]".
listenAddress: 0.0.0.0

# How long a stopping pod still accepts calls. Raise it behind a load balancer that sends to pods directly.
# The pods' grace period follows. Default: 5s.
shutdownDelay: ""

# Of each Deployment.
replicas: 2
resources:
  requests:
    cpu: 50m
    memory: 64Mi
  limits:
    memory: 512Mi

# Appended to `fleetgate serve`.
extraArgs: []
env: []
envFrom: []

podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
priorityClassName: ""
