# The agent of one workload cluster. It waits for the Secret fleetgate-agent: see docs/clusters.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - rbac.yaml
  - managed-hosts.yaml
  - deployment.yaml
