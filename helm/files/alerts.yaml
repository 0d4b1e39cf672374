groups:
  - name: behrt-risk
    rules:
      - alert: BehrtDown
        expr: absent(up{TARGET_LABELS} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No server is responding. A pod's last log line gives the cause of a startup failure.
      - alert: BehrtFailing
        expr: |
          sum(rate(behrt_requests_total{TARGET_LABELS,route=~"/predict.*|/cds-services/.*",status=~"5.."}[5m]))
          / sum(rate(behrt_requests_total{TARGET_LABELS,route=~"/predict.*|/cds-services/.*"}[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 1% of predictions fail. Check for error-level log lines and OOM kills.
      - alert: BehrtOverloaded
        expr: |
          sum(rate(behrt_requests_total{TARGET_LABELS,status="429"}[5m]))
          / sum(rate(behrt_requests_total{TARGET_LABELS,route=~"/predict.*|/cds-services/.*"}[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of predictions are rejected with status 429. Add replicas or CPU.
      - alert: BehrtRefusingInput
        expr: |
          sum(rate(behrt_requests_total{TARGET_LABELS,status=~"401|412|413|422"}[30m]))
          / sum(rate(behrt_requests_total{TARGET_LABELS,route=~"/predict.*|/cds-services/.*"}[30m])) > 0.2
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Over 20% of requests have an invalid key or body. The audit log identifies the callers.
      - alert: BehrtSlow
        expr: |
          histogram_quantile(0.99, sum by (le) (rate(behrt_stage_seconds_bucket{TARGET_LABELS,stage="queue"}[5m]))) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Requests wait over a second for a worker. Add replicas or CPU.
      - alert: BehrtMixedModels
        expr: count(count by (version) (behrt_model_info{TARGET_LABELS})) > 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Pods serve different model versions. Finish the rollout, or restart them.
      - alert: BehrtAuditLinesLost
        expr: sum(increase(behrt_dropped_log_lines_total{TARGET_LABELS}[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: The log consumer is blocked, and audit lines were dropped.
      - alert: BehrtScoresDrifted
        expr: |
          sum by (task) (abs(
            sum by (task, band) (increase(behrt_scores_total{TARGET_LABELS}[1d]))
            / on (task) group_left sum by (task) (increase(behrt_scores_total{TARGET_LABELS}[1d]))
            - max by (task, band) (behrt_training_scores_ratio{TARGET_LABELS})
          )) / 2 > 0.25
          and sum by (task) (increase(behrt_scores_total{TARGET_LABELS}[1d])) > 500
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: This task's score distribution differs from training by a total variation distance over 0.25. Revalidate the model.
      - alert: BehrtUnknownCodes
        expr: |
          sum by (kind) (increase(behrt_unknown_entries_total{TARGET_LABELS}[6h]))
          / (sum by (kind) (increase(behrt_entries_total{TARGET_LABELS}[6h])) > 1000)
          - max by (kind) (behrt_training_unknown_ratio{TARGET_LABELS}) > 0.1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The fraction of unknown codes is higher than in training. A feed's coding may have changed.
      - alert: BehrtTruncating
        expr: |
          sum(increase(behrt_truncated_journeys_total{TARGET_LABELS}[6h]))
          / (sum(increase(behrt_journeys_total{TARGET_LABELS}[6h])) > 200)
          - max(behrt_training_truncated_ratio{TARGET_LABELS}) > 0.1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: More journeys exceed the model's maximum sequence length than in training.
      - alert: BehrtWithholding
        expr: |
          sum by (task) (increase(behrt_withheld_scores_total{TARGET_LABELS}[1h]))
          / ((sum by (task) (increase(behrt_withheld_scores_total{TARGET_LABELS}[1h]))
            + sum by (task) (increase(behrt_scores_total{TARGET_LABELS}[1h]))) > 50) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of this task's scores are withheld. Check the responses' reasons; a feed's units or codes may have changed.
