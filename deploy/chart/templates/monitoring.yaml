{{- /* alerts.yaml and dashboard.json work as they are for the job `berth`. Here they get this release's job. */}}
{{- $monitoring := .Values.monitoring }}
{{- $job := include "berth.job" . }}
{{- if $monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{ include "berth.metadata" (list $ $.Release.Name "" $monitoring.labels) }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: berth, app.kubernetes.io/instance: {{ .Release.Name | quote }}}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ $monitoring.interval }}
      relabelings:
        - {action: replace, targetLabel: job, replacement: {{ $job | quote }}}
        - {action: replace, targetLabel: component, sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component]}
{{- end }}
{{- if .Values.alerts }}
{{- $rules := .Files.Get "alerts.yaml" | replace `job="berth"` (printf "job=%q" $job) | fromYaml }}
{{- $group := first $rules.groups }}
{{- range $group.rules }}
{{- /* A shadow sees pods wait, and is not meant to schedule them. */}}
{{- if and $.Values.shadow (has .alert (list "BerthNotScheduling" "BerthGuaranteeUnmet")) }}
{{- $_ := set $group "rules" (without $group.rules .) }}
{{- end }}
{{- $_ := set .labels "namespace" $.Release.Namespace }}
{{- $_ = set .annotations "runbook_url" (replace "docs/runbook.md" $monitoring.runbookUrl .annotations.runbook_url) }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "berth.metadata" (list $ $.Release.Name "" $monitoring.labels) }}
spec: {{- toYaml $rules | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard }}
{{- $dashboard := .Files.Get "dashboard.json" | fromJson }}
{{- $_ := set $dashboard "uid" (print "berth-" (sha256sum $job | trunc 12)) }}
{{- $_ = set $dashboard "title" (printf "berth (%s)" $job) }}
{{- range $dashboard.templating.list }}
{{- if eq .name "job" }}{{ $_ = set . "current" (dict "text" $job "value" $job) }}{{ end }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
{{ include "berth.metadata" (list $ (print $.Release.Name "-dashboard") "" $monitoring.dashboardLabels) }}
data:
  {{ .Release.Namespace }}-{{ .Release.Name }}.json: {{ toJson $dashboard | quote }}
{{- end }}
