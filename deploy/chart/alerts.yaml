# For a Prometheus that scrapes berth as the job `berth`. Every selector names the job, since kube-scheduler has
# metrics of the same names. A counter with labels begins at 1, which increase() does not see: hence `unless … offset`.
groups:
  - name: berth
    rules:
      - alert: BerthAbsent
        expr: absent(berth_running{job="berth"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Nothing of berth reports. It is down, or Prometheus does not scrape it.
          runbook_url: docs/runbook.md#berthabsent
      - alert: BerthQueueMissing
        expr: absent(berth_running{job="berth", role="queue"}) and on (job) berth_running{job="berth"}
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The queue does not report. Without it no pod is tried.
          runbook_url: docs/runbook.md#berthqueuemissing
      - alert: BerthWatcherMissing
        expr: absent(berth_running{job="berth", role="watcher"}) and on (job) berth_running{job="berth"}
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The watcher does not report. Without it berth sees no new pod.
          runbook_url: docs/runbook.md#berthwatchermissing
      - alert: BerthTargetDown
        expr: up{job="berth"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A process of berth does not answer: {{ $labels.instance }}."
          runbook_url: docs/runbook.md#berthtargetdown
      - alert: BerthCannotSchedule
        expr: max by (job, cause) (berth_cannot_schedule{job="berth"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "berth cannot schedule: {{ $labels.cause }}. Its log says more."
          runbook_url: docs/runbook.md#berthcannotschedule
      - alert: BerthDegraded
        expr: max by (job, cause) (berth_degraded{job="berth"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A feature of berth is off, or some pods wait: {{ $labels.cause }}. Its log says more."
          runbook_url: docs/runbook.md#berthdegraded
      - alert: BerthPaused
        expr: max by (job, action) (berth_paused{job="berth"}) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Paused for an hour: {{ $labels.action }}."
          runbook_url: docs/runbook.md#berthpaused
      - alert: BerthNotScheduling
        expr: >-
          sum by (job) (scheduler_pending_pods{job="berth", queue="active"}) > 0
          unless sum by (job) (rate(berth_commits_total{job="berth"}[5m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Pods are ready to be tried and no plan is being committed. Binds may be paused.
          runbook_url: docs/runbook.md#berthnotscheduling
      - alert: BerthNotBinding
        expr: >-
          max by (job) (berth_assumptions{job="berth"}) > 0
          unless sum by (job) (rate(berth_assumptions_settled_total{job="berth", outcome="bound"}[5m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Pods are assumed and none is being bound.
          runbook_url: docs/runbook.md#berthnotbinding
      - alert: BerthBindsRefused
        expr: sum by (job) (rate(berth_assumptions_settled_total{job="berth", outcome="released"}[10m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The API server keeps refusing binds.
          runbook_url: docs/runbook.md#berthbindsrefused
      - alert: BerthRedisUnsteady
        expr: sum by (job) (increase(berth_epochs_total{job="berth"}[30m])) > 2
        labels: {severity: warning}
        annotations:
          summary: The store has had to be built anew several times.
          runbook_url: docs/runbook.md#berthredisunsteady
      - alert: BerthDrift
        expr: >-
          sum by (job, kind) (
            (berth_drift_total{job="berth"} unless berth_drift_total{job="berth"} offset 1h)
            or increase(berth_drift_total{job="berth"}[1h])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: Redis differed from the cluster. It was mended but should not happen.
          runbook_url: docs/runbook.md#berthdrift
      - alert: BerthUnreadableObjects
        expr: >-
          sum by (job, kind) (
            (berth_unreadable_objects_total{job="berth"} unless berth_unreadable_objects_total{job="berth"} offset 1h)
            or increase(berth_unreadable_objects_total{job="berth"}[1h])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: berth cannot read some objects in full. Run berth doctor.
          runbook_url: docs/runbook.md#berthunreadableobjects
      - alert: BerthGuaranteeUnmet
        expr: max by (job, queue) (berth_queue_starved_seconds{job="berth"}) > 900
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "A pod of the Queue {{ $labels.queue }} has waited 15 minutes, though its guarantee covers it."
          runbook_url: docs/runbook.md#berthguaranteeunmet
      - alert: BerthInvalidQueue
        expr: min by (job, queue) (berth_queue_valid{job="berth"}) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The Queue {{ $labels.queue }} has an error, or does not exist."
          runbook_url: docs/runbook.md#berthinvalidqueue
