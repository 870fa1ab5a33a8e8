# Prometheus rules. A hub is told from another by the target label `namespace`, and every replica counts the whole fleet.
groups:
  - name: fleetgate
    rules:
      - alert: FleetgateDown
        # The first part names a hub that has gone. The second takes over after a day, and covers one that was never scraped.
        expr: >-
          count by (namespace) (last_over_time(fleetgate_leader[1d])) unless count by (namespace) (fleetgate_leader)
          or absent_over_time(fleetgate_leader[1d])
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica of the hub is scraped. If none runs, only name servers answer for the zone.
          runbook: Check the hub's pods and their logs, then the scrape target.
      - alert: FleetgateNoLeader
        expr: max by (namespace) (fleetgate_leader) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica leads, so nothing is issued, copied or sent to a DNS provider.
          runbook: Check the hub's API server, and the controller's log for errors about the Lease.
      - alert: FleetgateAdmissionSlow
        expr: histogram_quantile(0.99, sum by (namespace, le) (rate(fleetgate_admission_duration_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One webhook call in a hundred takes more than a second.
          runbook: Check the latency of the hub's API server, which chosen hosts wait for, and the hub's CPU.
      - alert: FleetgateDnsFailing
        expr: sum by (namespace) (rate(fleetgate_dns_queries_total{rcode="SERVFAIL"}[2m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The built-in DNS server answers SERVFAIL.
          runbook: A replica or a name server has not got the zone yet, and its log says why. After a restore, `fleetgate status` names the clusters that the replicas wait for.
      - alert: FleetgateNameServerStale
        expr: sum by (namespace) (max by (namespace, state) (fleetgate_name_servers{state=~"stale|failing"})) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} name server(s) do not follow the hub, or cannot store the zone, so their answers may be outdated."
          runbook: "`fleetgate nameserver list` names them, and their logs have the cause."
      - alert: FleetgateSuperseded
        expr: max by (namespace) (fleetgate_superseded) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: A hub that was restored from this one's backup has taken over, so this one does nothing.
          runbook: Uninstall this hub. Do not detach its clusters.
      - alert: FleetgateClusterDisconnected
        expr: max by (namespace) (fleetgate_clusters{state="disconnected"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} cluster(s) are not watched. Their hosts stay as last seen."
          runbook: "`fleetgate cluster list` gives each cause."
      - alert: FleetgateWebhookNotWorking
        expr: max by (namespace) (fleetgate_clusters{state="unsynced"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: In {{ $value }} cluster(s) a test Ingress does not come back with a host.
          runbook: "`fleetgate doctor` shows the webhook as each API server sees it."
      - alert: FleetgateClusterOrphaned
        expr: max by (namespace) (fleetgate_clusters{state="orphaned"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} deregistered cluster(s) still have the hub's webhooks or keys."
          runbook: Run the command in the WorkloadCluster's condition Orphaned.
      - alert: FleetgateRemovalWaiting
        expr: max by (namespace, cause) (fleetgate_removals_waiting) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} removal(s) with the cause {{ $labels.cause }} wait. The hosts are served as before until someone decides."
          runbook: "`fleetgate status` says what would go. If it is a mistake, undo it. Otherwise run `fleetgate confirm`."
      - alert: FleetgateClusterRestricted
        expr: max by (namespace) (fleetgate_clusters{state="restricted"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} cluster(s) belong to an Argo CD project that is not listed, and get no new host."
          runbook: "`fleetgate doctor` names them. Add the project to --argo-projects, or detach the cluster."
      - alert: FleetgateHostUnsafe
        expr: max by (namespace) (fleetgate_hosts{state="unsafe"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} host(s) are served only where another namespace has a rule for them, or without their certificate."
          runbook: "`fleetgate doctor` names each host and its cluster, with the remedy."
      - alert: FleetgateHostFailing
        expr: max by (namespace) (fleetgate_hosts{state="failing"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Every address of {{ $value }} host(s) fails its probe, or no listener serves them.
          runbook: "`fleetgate status` names them. If clients reach them, the fault is in the hub's network."
      - alert: FleetgateHostDegraded
        expr: max by (namespace) (fleetgate_hosts{state="degraded"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} host(s) have an address that fails its probes or has never answered one, a copy with no ready endpoint, or paths that are not served."
          runbook: "`fleetgate explain HOST` gives the cluster and the probe's error."
      - alert: FleetgateProbesBehind
        # The second half fires when the probes are, on average, held up by more than a second.
        expr: >-
          sum by (namespace, pod) (rate(fleetgate_probes_total{outcome="skipped"}[2m])) > 0
          or sum by (namespace, pod) (rate(fleetgate_probe_delay_seconds_sum[2m]) - rate(fleetgate_probe_delay_seconds_count[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod }} cannot run its health probes in time, so it fails over late or not at all."
          runbook: Give it more CPU, or raise its limit on open files. Many frozen backends at once also delay their own probes.
      - alert: FleetgateReplicaStale
        expr: max by (namespace, pod) (fleetgate_stale_seconds) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod }} cannot watch the hub's API server, so its routes and its counts stand still."
          runbook: Its log names the kind and the cause. It still answers DNS and fails over by its probes.
      - alert: FleetgateHostWaiting
        expr: max by (namespace) (fleetgate_hosts{state="waiting"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} host(s) are not ready."
          runbook: "`fleetgate status` names them, and `fleetgate explain HOST` says what one waits for."
      - alert: FleetgateProviderFailing
        expr: sum by (namespace) (rate(fleetgate_provider_operations_total{outcome=~"unavailable|throttled|refused"}[2m])) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Calls to the DNS provider keep failing, so its records may not fail over.
          runbook: The leader's log has the provider's answer. Check its credentials and limits.
      - alert: FleetgateRenewalOverdue
        expr: max by (namespace) (fleetgate_certificates{state="overdue"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} certificate(s) should have been renewed, and are still valid."
          runbook: "`fleetgate doctor` checks the issuer, and the Certificate's condition Ready has its error."
      - alert: FleetgateCertificateExpired
        expr: max by (namespace) (fleetgate_certificates{state=~"expired|early"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} host(s) have a certificate that has expired, or is not valid yet."
          runbook: Mend the issuer, or change --issuer. The Certificate's condition Ready has the error.
      - alert: FleetgateOwnCertificateExpiring
        # The webhook's is replaced, and a rotation of the CA is due, with a third of the life left.
        expr: min by (namespace, kind) (fleetgate_certificate_expiry_timestamp_seconds{kind=~"ca|webhook"}) - time() < 14 * 86400
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: The hub's {{ $labels.kind }} certificate expires within 14 days.
          runbook: "`fleetgate doctor` says what the CA's rotation waits for. The leader's log says why the webhook's is not renewed."
      - alert: FleetgateCaSwitchWaiting
        expr: max by (namespace) (fleetgate_ca_rotation{stage=~"waiting|switching"}) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The next CA is there, and the old one still signs.
          runbook: Give the hosts' clients the output of `fleetgate ca bundle`, then run `fleetgate ca switch`. After that, `fleetgate status` names the clusters that hold it up.
      - alert: FleetgateNextCaNeeded
        expr: max by (namespace) (fleetgate_ca_rotation{stage="next_needed"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The CA needs a next one, and the hub makes none to follow a CA of your own.
          runbook: Run `fleetgate ca rotate --from DIR` with the next CA's tls.crt and tls.key.
      - alert: FleetgateAcmeLimitNear
        expr: max by (namespace) (fleetgate_acme_weekly_certificates) >= 0.8 * max by (namespace) (fleetgate_acme_weekly_limit > 0)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A domain got {{ $value }} new certificates in 7 days. At the ACME server's limit, new hosts have to wait."
          runbook: Run `fleetgate doctor`, which names the domain. Reuse host names, or ask the CA for a higher limit and set --acme-weekly-limit to it.
      - alert: FleetgateRevocationFailing
        expr: max by (namespace) (fleetgate_revocations{state="failing"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} certificate(s) are still valid, although a cluster has lost the right to their keys."
          runbook: The leader's log and the Events with the reason NotRevoked have the ACME server's answer.
      - alert: FleetgateRolloutFailing
        expr: max by (namespace, state) (fleetgate_rollouts{state=~"failing|halted"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} FleetWebhook(s) are {{ $labels.state }}."
          runbook: The condition Ready of each FleetWebhook has the cause. Change a halted one's spec to try again.
      - alert: FleetgateAgentDisconnected
        expr: fleetgate_agent_connected == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The hub does not answer this agent, so its cluster gets no new keys.
          runbook: The agent's log tells a network fault from a refused token or an unknown CA.
