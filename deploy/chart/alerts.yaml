groups:
  - name: berth
    rules:
      - alert: BerthCannotSchedule
        expr: max by (cause) (berth_cannot_schedule) > 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "berth cannot schedule: {{ $labels.cause }}. Its log says more."}
      - alert: BerthQueueMissing
        expr: absent(scheduler_pending_pods{queue="active"})
        for: 2m
        labels: {severity: critical}
        annotations: {summary: The queue does not report. It is what tells of a missing worker or binder.}
      - alert: BerthDegraded
        expr: max by (cause) (berth_degraded) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "A feature of berth is off, or some pods wait: {{ $labels.cause }}. Its log says more."}
      - alert: BerthNotScheduling
        expr: sum(scheduler_pending_pods{queue="active"}) > 0 unless sum(rate(berth_commits_total[5m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: Pods are ready to be tried and no plan is being committed. Binds may be paused.}
      - alert: BerthNotBinding
        expr: max(berth_assumptions) > 0 unless sum(rate(berth_assumptions_settled_total{outcome="bound"}[5m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: Pods are assumed and none is being bound.}
      - alert: BerthBindsRefused
        expr: sum(rate(berth_assumptions_settled_total{outcome="released"}[10m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: The API server keeps refusing binds.}
      - alert: BerthRedisUnsteady
        expr: sum(increase(berth_epochs_total[30m])) > 2
        labels: {severity: warning}
        annotations: {summary: The store has had to be built anew several times.}
      - alert: BerthDrift
        expr: sum(increase(berth_drift_total[1h])) > 0
        labels: {severity: warning}
        annotations: {summary: Redis differed from the cluster. It was mended but should not happen.}
      - alert: BerthUnreadableObjects
        expr: sum(increase(berth_unreadable_objects_total[1h])) > 0
        labels: {severity: warning}
        annotations: {summary: berth cannot read some objects in full. Run berth doctor.}
