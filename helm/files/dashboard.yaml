schemaVersion: 39
time: {from: now-6h, to: now}
refresh: 1m
templating:
  list:
    - {name: source, label: Prometheus, type: datasource, query: prometheus}
panels:
  - id: 1
    title: Predictions by status
    type: timeseries
    datasource: {type: prometheus, uid: $source}
    gridPos: {x: 0, "y": 0, w: 8, h: 8}
    fieldConfig: {defaults: {unit: reqps, min: 0}}
    targets:
      - refId: A
        legendFormat: "{{status}}"
        expr: >-
          sum by (status) (rate(behrt_requests_total{TARGET_LABELS,route=~"/predict.*|/cds-services/.*"}[$__rate_interval]))
  - id: 2
    title: Request latency, p99
    type: timeseries
    datasource: {type: prometheus, uid: $source}
    gridPos: {x: 8, "y": 0, w: 8, h: 8}
    fieldConfig: {defaults: {unit: s, min: 0}}
    targets:
      - refId: A
        legendFormat: "{{route}}"
        expr: >-
          histogram_quantile(0.99, sum by (le, route) (rate(behrt_request_seconds_bucket{TARGET_LABELS}[$__rate_interval])))
  - id: 3
    title: Stage latency, p99
    type: timeseries
    datasource: {type: prometheus, uid: $source}
    gridPos: {x: 16, "y": 0, w: 8, h: 8}
    fieldConfig: {defaults: {unit: s, min: 0}}
    targets:
      - refId: A
        legendFormat: "{{stage}}"
        expr: >-
          histogram_quantile(0.99, sum by (le, stage) (rate(behrt_stage_seconds_bucket{TARGET_LABELS}[$__rate_interval])))
  - id: 4
    title: Queue depth
    type: timeseries
    datasource: {type: prometheus, uid: $source}
    gridPos: {x: 0, "y": 8, w: 8, h: 8}
    fieldConfig: {defaults: {unit: short, min: 0}}
    targets:
      - refId: A
        legendFormat: "{{lane}}"
        expr: >-
          sum by (lane) (behrt_queue_depth{TARGET_LABELS})
  - id: 5
    title: Mean batch size
    type: timeseries
    datasource: {type: prometheus, uid: $source}
    gridPos: {x: 8, "y": 8, w: 8, h: 8}
    fieldConfig: {defaults: {unit: short, min: 0}}
    targets:
      - refId: A
        legendFormat: "journeys"
        expr: >-
          sum(rate(behrt_batch_size_sum{TARGET_LABELS}[$__rate_interval])) / sum(rate(behrt_batch_size_count{TARGET_LABELS}[$__rate_interval]))
  - id: 6
    title: Pods by model
    type: timeseries
    datasource: {type: prometheus, uid: $source}
    gridPos: {x: 16, "y": 8, w: 8, h: 8}
    fieldConfig: {defaults: {unit: short, min: 0}}
    targets:
      - refId: A
        legendFormat: "{{name}} {{version}} {{provider}} {{precision}}"
        expr: >-
          count by (name, version, provider, precision) (behrt_model_info{TARGET_LABELS})
  - id: 7
    title: Score drift from training, over a day
    type: timeseries
    datasource: {type: prometheus, uid: $source}
    gridPos: {x: 0, "y": 16, w: 8, h: 8}
    fieldConfig: {defaults: {unit: percentunit, min: 0}}
    targets:
      - refId: A
        legendFormat: "{{task}}"
        expr: >-
          sum by (task) (abs(sum by (task, band) (increase(behrt_scores_total{TARGET_LABELS}[1d]))
          / on (task) group_left sum by (task) (increase(behrt_scores_total{TARGET_LABELS}[1d]))
          - max by (task, band) (behrt_training_scores_ratio{TARGET_LABELS}))) / 2
  - id: 8
    title: Unknown codes
    type: timeseries
    datasource: {type: prometheus, uid: $source}
    gridPos: {x: 8, "y": 16, w: 8, h: 8}
    fieldConfig: {defaults: {unit: percentunit, min: 0}}
    targets:
      - refId: A
        legendFormat: "{{kind}}"
        expr: >-
          sum by (kind) (rate(behrt_unknown_entries_total{TARGET_LABELS}[1h])) / sum by (kind) (rate(behrt_entries_total{TARGET_LABELS}[1h]))
      - refId: B
        legendFormat: "{{kind}} in training"
        expr: >-
          max by (kind) (behrt_training_unknown_ratio{TARGET_LABELS})
  - id: 9
    title: Truncated journeys
    type: timeseries
    datasource: {type: prometheus, uid: $source}
    gridPos: {x: 16, "y": 16, w: 8, h: 8}
    fieldConfig: {defaults: {unit: percentunit, min: 0}}
    targets:
      - refId: A
        legendFormat: "now"
        expr: >-
          sum(rate(behrt_truncated_journeys_total{TARGET_LABELS}[1h])) / sum(rate(behrt_journeys_total{TARGET_LABELS}[1h]))
      - refId: B
        legendFormat: "in training"
        expr: >-
          max(behrt_training_truncated_ratio{TARGET_LABELS})
  - id: 10
    title: Withheld scores
    type: timeseries
    datasource: {type: prometheus, uid: $source}
    gridPos: {x: 0, "y": 24, w: 12, h: 8}
    fieldConfig: {defaults: {unit: percentunit, min: 0}}
    targets:
      - refId: A
        legendFormat: "{{task}}"
        expr: >-
          sum by (task) (rate(behrt_withheld_scores_total{TARGET_LABELS}[1h]))
          / (sum by (task) (rate(behrt_withheld_scores_total{TARGET_LABELS}[1h])) + sum by (task) (rate(behrt_scores_total{TARGET_LABELS}[1h])))
  - id: 11
    title: Lost entries per journey
    type: timeseries
    datasource: {type: prometheus, uid: $source}
    gridPos: {x: 12, "y": 24, w: 12, h: 8}
    fieldConfig: {defaults: {unit: short, min: 0}}
    targets:
      - refId: A
        legendFormat: "{{kind}} {{cause}}"
        expr: >-
          sum by (kind, cause) (rate(behrt_lost_entries_total{TARGET_LABELS}[1h])) / scalar(sum(rate(behrt_journeys_total{TARGET_LABELS}[1h]))) > 0
