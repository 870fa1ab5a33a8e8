# For `promtool test rules`. Samples are a minute apart. Each case lists all that fires, so no other alert may.
rule_files: [../../../../manifests/chart/monitoring/alerts.yaml]
tests:
  - name: a healthy hub with a follower is quiet
    interval: 1m
    input_series:
      - &leader {series: 'fleetgate_leader{namespace="hub",pod="a"}', values: 1x200}
      - {series: 'fleetgate_leader{namespace="hub",pod="b"}', values: 0x60}
      - {series: 'fleetgate_clusters{namespace="hub",pod="a",state="ready"}', values: 3x60}
      - {series: 'fleetgate_clusters{namespace="hub",pod="a",state="drained"}', values: 3x60}
      - {series: 'fleetgate_hosts{namespace="hub",pod="a",state="ready"}', values: 3x60}
      - {series: 'fleetgate_hosts{namespace="hub",pod="a",state="unused"}', values: 3x60}
      - {series: 'fleetgate_certificates{namespace="hub",pod="a",state="valid"}', values: 3x60}
      - {series: 'fleetgate_rollouts{namespace="hub",pod="a",state="done"}', values: 3x60}
      - {series: 'fleetgate_rollouts{namespace="hub",pod="a",state="rolling"}', values: 3x60}
      - {series: 'fleetgate_dns_queries_total{namespace="hub",pod="a",rcode="NXDOMAIN"}', values: 0+60x60}
      - {series: 'fleetgate_provider_operations_total{namespace="hub",pod="a",operation="read",outcome="ok"}', values: 0+2x60}
      - {series: 'fleetgate_certificate_expiry_timestamp_seconds{namespace="hub",pod="a",kind="webhook"}', values: 2592000x60}
      - {series: 'fleetgate_certificate_expiry_timestamp_seconds{namespace="hub",pod="a",kind="host"}', values: 86400x60}
      - {series: 'fleetgate_ca_rotation{namespace="hub",pod="a",stage="steady"}', values: 1x60}
      - {series: 'fleetgate_revocations{namespace="hub",pod="a",state="waiting"}', values: 1x60}
    promql_expr_test:
      - {expr: &firing 'count by (alertname) (ALERTS{alertstate="firing"})', eval_time: 60m, exp_samples: []}
  - name: one of two hubs goes away and returns
    interval: 1m
    input_series:
      - *leader
      - {series: 'fleetgate_leader{namespace="other",pod="a"}', values: 1x4 stale _x9 1x9}
    promql_expr_test:
      - {expr: *firing, eval_time: 6m, exp_samples: []}
      - {expr: *firing, eval_time: 7m, exp_samples: [{labels: '{alertname="FleetgateDown"}', value: 1}]}
      - {expr: *firing, eval_time: 16m, exp_samples: []}
  - name: no hub was ever scraped
    interval: 1m
    input_series:
      - {series: 'fleetgate_agent_routes', values: 1x9}
    promql_expr_test:
      - {expr: *firing, eval_time: 1m, exp_samples: []}
      - {expr: *firing, eval_time: 2m, exp_samples: [{labels: '{alertname="FleetgateDown"}', value: 1}]}
  - name: a hub has no leader while another has
    interval: 1m
    input_series:
      - *leader
      - {series: 'fleetgate_leader{namespace="other",pod="a"}', values: 1x4 0x6 1x9}
    promql_expr_test:
      - {expr: *firing, eval_time: 6m, exp_samples: []}
      - {expr: *firing, eval_time: 7m, exp_samples: [{labels: '{alertname="FleetgateNoLeader"}', value: 1}]}
      - {expr: *firing, eval_time: 13m, exp_samples: []}
  - name: calls turn slow
    interval: 1m
    input_series:
      - *leader
      - {series: 'fleetgate_admission_duration_seconds_bucket{namespace="hub",pod="a",le="0.8192"}', values: 0+60x20 1200x19 1200+60x19}
      - {series: 'fleetgate_admission_duration_seconds_bucket{namespace="hub",pod="a",le="3.2768"}', values: 0+60x60}
      - {series: 'fleetgate_admission_duration_seconds_bucket{namespace="hub",pod="a",le="+Inf"}', values: 0+60x60}
    promql_expr_test:
      - {expr: *firing, eval_time: 20m, exp_samples: []}
      - {expr: *firing, eval_time: 35m, exp_samples: [{labels: '{alertname="FleetgateAdmissionSlow"}', value: 1}]}
      - {expr: *firing, eval_time: 55m, exp_samples: []}
  - name: SERVFAIL for a moment and then for long
    interval: 1m
    input_series:
      - *leader
      - {series: 'fleetgate_dns_queries_total{namespace="hub",pod="a",rcode="SERVFAIL"}', values: 0 9x9 9+9x10 99x19}
    promql_expr_test:
      - {expr: *firing, eval_time: 6m, exp_samples: []}
      - {expr: *firing, eval_time: 19m, exp_samples: [{labels: '{alertname="FleetgateDnsFailing"}', value: 1}]}
      - {expr: *firing, eval_time: 30m, exp_samples: []}
  - name: clusters are disconnected
    interval: 1m
    input_series:
      - *leader
      - {series: 'fleetgate_clusters{namespace="hub",pod="a",state="disconnected"}', values: 0x4 2x9 0x9}
      - {series: 'fleetgate_clusters{namespace="hub",pod="b",state="disconnected"}', values: 0x4 2x9 0x9}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - {expr: *firing, eval_time: 10m, exp_samples: [{labels: '{alertname="FleetgateClusterDisconnected"}', value: 1}]}
      - {expr: *firing, eval_time: 16m, exp_samples: []}
  - name: clusters cannot call the webhook
    interval: 1m
    input_series:
      - *leader
      - {series: 'fleetgate_clusters{namespace="hub",pod="a",state="unsynced"}', values: 0x4 2x14 0x9}
      - {series: 'fleetgate_clusters{namespace="hub",pod="b",state="unsynced"}', values: 0x4 2x14 0x9}
    promql_expr_test:
      - {expr: *firing, eval_time: 14m, exp_samples: []}
      - {expr: *firing, eval_time: 15m, exp_samples: [{labels: '{alertname="FleetgateWebhookNotWorking"}', value: 1}]}
      - {expr: *firing, eval_time: 21m, exp_samples: []}
  - name: clusters are orphaned
    interval: 1m
    input_series:
      - *leader
      - {series: 'fleetgate_clusters{namespace="hub",pod="a",state="orphaned"}', values: 0x4 2x19 0x9}
      - {series: 'fleetgate_clusters{namespace="hub",pod="b",state="orphaned"}', values: 0x4 2x19 0x9}
    promql_expr_test:
      - {expr: *firing, eval_time: 19m, exp_samples: []}
      - {expr: *firing, eval_time: 20m, exp_samples: [{labels: '{alertname="FleetgateClusterOrphaned"}', value: 1}]}
      - {expr: *firing, eval_time: 26m, exp_samples: []}
  - name: hosts fail everywhere
    interval: 1m
    input_series:
      - *leader
      - {series: 'fleetgate_hosts{namespace="hub",pod="a",state="failing"}', values: 0x4 2x6 0x9}
      - {series: 'fleetgate_hosts{namespace="hub",pod="b",state="failing"}', values: 0x4 2x6 0x9}
    promql_expr_test:
      - {expr: *firing, eval_time: 6m, exp_samples: []}
      - {expr: *firing, eval_time: 7m, exp_samples: [{labels: '{alertname="FleetgateHostFailing"}', value: 1}]}
      - {expr: *firing, eval_time: 13m, exp_samples: []}
  - name: hosts fail somewhere
    interval: 1m
    input_series:
      - *leader
      - {series: 'fleetgate_hosts{namespace="hub",pod="a",state="degraded"}', values: 0x4 2x19 0x9}
      - {series: 'fleetgate_hosts{namespace="hub",pod="b",state="degraded"}', values: 0x4 2x19 0x9}
    promql_expr_test:
      - {expr: *firing, eval_time: 19m, exp_samples: []}
      - {expr: *firing, eval_time: 20m, exp_samples: [{labels: '{alertname="FleetgateHostDegraded"}', value: 1}]}
      - {expr: *firing, eval_time: 26m, exp_samples: []}
  - name: a host is kept in an unfit cluster
    interval: 1m
    input_series:
      - *leader
      - {series: 'fleetgate_hosts{namespace="hub",pod="a",state="unsafe"}', values: 0x4 1x9 0x9}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - {expr: *firing, eval_time: 10m, exp_samples: [{labels: '{alertname="FleetgateHostUnsafe"}', value: 1}]}
      - {expr: *firing, eval_time: 16m, exp_samples: []}
  - name: a cluster's project is not listed
    interval: 1m
    input_series:
      - *leader
      - {series: 'fleetgate_clusters{namespace="hub",pod="a",state="restricted"}', values: 0x4 1x9 0x9}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - {expr: *firing, eval_time: 10m, exp_samples: [{labels: '{alertname="FleetgateClusterRestricted"}', value: 1}]}
      - {expr: *firing, eval_time: 16m, exp_samples: []}
  - name: a removal waits until it is confirmed
    interval: 1m
    input_series:
      - *leader
      - {series: 'fleetgate_removals_waiting{namespace="hub",pod="a",cause="secret"}', values: 0x4 2x9 0x9}
      - {series: 'fleetgate_removals_waiting{namespace="hub",pod="b",cause="secret"}', values: 0x4 2x9 0x9}
      - {series: 'fleetgate_removals_waiting{namespace="hub",pod="a",cause="flag"}', values: 0x24}
    promql_expr_test:
      - {expr: *firing, eval_time: 6m, exp_samples: []}
      - {expr: *firing, eval_time: 7m, exp_samples: [{labels: '{alertname="FleetgateRemovalWaiting"}', value: 1}]}
      - {expr: *firing, eval_time: 16m, exp_samples: []}
  - name: hosts wait
    interval: 1m
    input_series:
      - *leader
      - {series: 'fleetgate_hosts{namespace="hub",pod="a",state="waiting"}', values: 0x4 2x34 0x9}
      - {series: 'fleetgate_hosts{namespace="hub",pod="b",state="waiting"}', values: 0x4 2x34 0x9}
    promql_expr_test:
      - {expr: *firing, eval_time: 34m, exp_samples: []}
      - {expr: *firing, eval_time: 35m, exp_samples: [{labels: '{alertname="FleetgateHostWaiting"}', value: 1}]}
      - {expr: *firing, eval_time: 41m, exp_samples: []}
  - name: the provider refuses once and then for long
    interval: 1m
    input_series:
      - *leader
      - {series: 'fleetgate_provider_operations_total{namespace="hub",pod="a",operation="write",outcome="refused"}', values: 0 1x14 1+9x15 136x19}
    promql_expr_test:
      - {expr: *firing, eval_time: 12m, exp_samples: []}
      - {expr: *firing, eval_time: 29m, exp_samples: [{labels: '{alertname="FleetgateProviderFailing"}', value: 1}]}
      - {expr: *firing, eval_time: 40m, exp_samples: []}
  - name: renewals are late
    interval: 1m
    input_series:
      - *leader
      - {series: 'fleetgate_certificates{namespace="hub",pod="a",state="overdue"}', values: 0x4 2x19 0x9}
      - {series: 'fleetgate_certificates{namespace="hub",pod="b",state="overdue"}', values: 0x4 2x19 0x9}
    promql_expr_test:
      - {expr: *firing, eval_time: 19m, exp_samples: []}
      - {expr: *firing, eval_time: 20m, exp_samples: [{labels: '{alertname="FleetgateRenewalOverdue"}', value: 1}]}
      - {expr: *firing, eval_time: 26m, exp_samples: []}
  - name: certificates have expired
    interval: 1m
    input_series:
      - *leader
      - {series: 'fleetgate_certificates{namespace="hub",pod="a",state="expired"}', values: 0x4 2x6 0x9}
      - {series: 'fleetgate_certificates{namespace="hub",pod="b",state="expired"}', values: 0x4 2x6 0x9}
    promql_expr_test:
      - {expr: *firing, eval_time: 6m, exp_samples: []}
      - {expr: *firing, eval_time: 7m, exp_samples: [{labels: '{alertname="FleetgateCertificateExpired"}', value: 1}]}
      - {expr: *firing, eval_time: 13m, exp_samples: []}
  - name: the CA comes within 14 days of its end and is rotated
    interval: 1m
    input_series:
      - *leader
      - {series: 'fleetgate_certificate_expiry_timestamp_seconds{namespace="hub",pod="a",kind="ca"}', values: 1210800x44 99999999x9}
    promql_expr_test:
      - {expr: *firing, eval_time: 30m, exp_samples: []}
      - {expr: *firing, eval_time: 40m, exp_samples: [{labels: '{alertname="FleetgateOwnCertificateExpiring"}', value: 1}]}
      - {expr: *firing, eval_time: 46m, exp_samples: []}
  - name: the next CA waits for the operator, and then for a cluster
    interval: 1m
    input_series:
      - *leader
      - {series: 'fleetgate_ca_rotation{namespace="hub",pod="a",stage="waiting"}', values: 0x4 1x69 0x29}
      - {series: 'fleetgate_ca_rotation{namespace="hub",pod="a",stage="switching"}', values: 0x74 1x9 0x19}
      - {series: 'fleetgate_ca_rotation{namespace="hub",pod="a",stage="retiring"}', values: 0x84 1x19}
    promql_expr_test:
      - {expr: *firing, eval_time: 64m, exp_samples: []}
      - {expr: *firing, eval_time: 65m, exp_samples: [{labels: '{alertname="FleetgateCaSwitchWaiting"}', value: 1}]}
      - {expr: *firing, eval_time: 80m, exp_samples: [{labels: '{alertname="FleetgateCaSwitchWaiting"}', value: 1}]}
      - {expr: *firing, eval_time: 86m, exp_samples: []}
  - name: the operator's own CA needs a next one, and gets it
    interval: 1m
    input_series:
      - *leader
      - {series: 'fleetgate_ca_rotation{namespace="hub",pod="a",stage="next_needed"}', values: 0x4 1x19 0x9}
    promql_expr_test:
      - {expr: *firing, eval_time: 19m, exp_samples: []}
      - {expr: *firing, eval_time: 20m, exp_samples: [{labels: '{alertname="FleetgateNextCaNeeded"}', value: 1}]}
      - {expr: *firing, eval_time: 26m, exp_samples: []}
  - name: the ACME server does not revoke a certificate
    interval: 1m
    input_series:
      - *leader
      - {series: 'fleetgate_revocations{namespace="hub",pod="a",state="failing"}', values: 0x4 2x34 0x9}
    promql_expr_test:
      - {expr: *firing, eval_time: 34m, exp_samples: []}
      - {expr: *firing, eval_time: 35m, exp_samples: [{labels: '{alertname="FleetgateRevocationFailing"}', value: 1}]}
      - {expr: *firing, eval_time: 41m, exp_samples: []}
  - name: the week's ACME limit comes near, and a server without one is left alone
    interval: 1m
    input_series:
      - *leader
      - {series: 'fleetgate_acme_weekly_certificates{namespace="hub",pod="a"}', values: 39x4 40x14 39x9}
      - {series: 'fleetgate_acme_weekly_limit{namespace="hub",pod="a"}', values: 50x30}
      - {series: 'fleetgate_acme_weekly_limit{namespace="hub",pod="b"}', values: 0x30}
      - {series: 'fleetgate_acme_weekly_certificates{namespace="other",pod="a"}', values: 900x30}
      - {series: 'fleetgate_acme_weekly_limit{namespace="other",pod="a"}', values: 0x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 14m, exp_samples: []}
      - {expr: *firing, eval_time: 15m, exp_samples: [{labels: '{alertname="FleetgateAcmeLimitNear"}', value: 1}]}
      - {expr: *firing, eval_time: 21m, exp_samples: []}
  - name: a name server stops calling
    interval: 1m
    input_series:
      - *leader
      - {series: 'fleetgate_name_servers{namespace="hub",pod="a",state="current"}', values: 1x30}
      - {series: 'fleetgate_name_servers{namespace="hub",pod="a",state="stale"}', values: 0x4 1x9 0x9}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - {expr: *firing, eval_time: 10m, exp_samples: [{labels: '{alertname="FleetgateNameServerStale"}', value: 1}]}
      - {expr: *firing, eval_time: 16m, exp_samples: []}
  - name: a restored hub takes over
    interval: 1m
    input_series:
      - *leader
      - {series: 'fleetgate_superseded{namespace="hub",pod="a"}', values: 0x4 1x9}
    promql_expr_test:
      - {expr: *firing, eval_time: 6m, exp_samples: []}
      - {expr: *firing, eval_time: 7m, exp_samples: [{labels: '{alertname="FleetgateSuperseded"}', value: 1}]}
  - name: a rollout is halted
    interval: 1m
    input_series:
      - *leader
      - {series: 'fleetgate_rollouts{namespace="hub",pod="a",state="halted"}', values: 0x4 2x14 0x9}
      - {series: 'fleetgate_rollouts{namespace="hub",pod="b",state="halted"}', values: 0x4 2x14 0x9}
    promql_expr_test:
      - {expr: *firing, eval_time: 14m, exp_samples: []}
      - {expr: *firing, eval_time: 15m, exp_samples: [{labels: '{alertname="FleetgateRolloutFailing"}', value: 1}]}
      - {expr: *firing, eval_time: 21m, exp_samples: []}
  - name: an agent loses the hub
    interval: 1m
    input_series:
      - *leader
      - {series: 'fleetgate_agent_connected', values: 1x4 0x9 1x9}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - {expr: *firing, eval_time: 10m, exp_samples: [{labels: '{alertname="FleetgateAgentDisconnected"}', value: 1}]}
      - {expr: *firing, eval_time: 16m, exp_samples: []}
  - name: a replica gets too little CPU for its probes
    interval: 1m
    input_series:
      - *leader
      - {series: 'fleetgate_probe_delay_seconds_count{namespace="hub",pod="a"}', values: 0+100x40}
      - {series: 'fleetgate_probe_delay_seconds_sum{namespace="hub",pod="a"}', values: 0+1x9 10+900x9 8111+1x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 14m, exp_samples: []}
      - {expr: *firing, eval_time: 18m, exp_samples: [{labels: '{alertname="FleetgateProbesBehind"}', value: 1}]}
      - {expr: *firing, eval_time: 25m, exp_samples: []}
  - name: a replica has no sockets for its probes
    interval: 1m
    input_series:
      - *leader
      - {series: 'fleetgate_probes_total{namespace="hub",pod="a",outcome="failed"}', values: 0+60x40}
      - {series: 'fleetgate_probes_total{namespace="hub",pod="a",outcome="skipped"}', values: 0x9 0+60x9 540x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 14m, exp_samples: []}
      - {expr: *firing, eval_time: 18m, exp_samples: [{labels: '{alertname="FleetgateProbesBehind"}', value: 1}]}
      - {expr: *firing, eval_time: 25m, exp_samples: []}
  - name: a follower loses the API server
    interval: 1m
    input_series:
      - *leader
      - {series: 'fleetgate_stale_seconds{namespace="hub",pod="b"}', values: 0x4 30+60x9 0x9}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - {expr: *firing, eval_time: 10m, exp_samples: [{labels: '{alertname="FleetgateReplicaStale"}', value: 1}]}
      - {expr: *firing, eval_time: 16m, exp_samples: []}
