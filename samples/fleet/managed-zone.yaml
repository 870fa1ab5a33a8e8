# A second zone, for the Ingresses of the class internal. The hub's own CA signs its hosts, and its
# name servers answer for them. Apply it in the hub's namespace, and delegate the domain.
apiVersion: fleetgate.dev/v1alpha1
kind: ManagedZone
metadata:
  name: internal
spec:
  domain: internal.example.com
  classes: [internal]
  issuer: builtin
