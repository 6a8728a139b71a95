{{- /* Takes (list $ COMPONENT). A Deployment's selector cannot be changed, so neither can this. */}}
{{- define "berth.selector" -}}
app.kubernetes.io/name: berth
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- /* Takes (list $ COMPONENT), or (list $ COMPONENT MORE_LABELS). COMPONENT may be empty. */}}
{{- define "berth.labels" -}}
{{- $root := first . -}}
{{- $labels := dict "app.kubernetes.io/name" "berth" "app.kubernetes.io/instance" $root.Release.Name -}}
{{- $_ := set $labels "app.kubernetes.io/version" $root.Chart.AppVersion -}}
{{- $_ = set $labels "app.kubernetes.io/managed-by" $root.Release.Service -}}
{{- $_ = set $labels "helm.sh/chart" (printf "%s-%s" $root.Chart.Name $root.Chart.Version | replace "+" "_") -}}
{{- with index . 1 }}{{ $_ = set $labels "app.kubernetes.io/component" . }}{{ end -}}
{{- range slice . 2 }}{{ $labels = merge $labels . }}{{ end -}}
{{- toYaml $labels }}
{{- end }}

{{- /* Takes (list $ NAME) and then what berth.labels does. */}}
{{- define "berth.clusterMetadata" -}}
metadata:
  name: {{ index . 1 | quote }}
  labels: {{- include "berth.labels" (prepend (slice . 2) (first .)) | nindent 4 }}
{{- end }}

{{- define "berth.metadata" -}}
{{ include "berth.clusterMetadata" . }}
  namespace: {{ (first .).Release.Namespace | quote }}
{{- end }}

{{- /* The label `job` of this release's series. */}}
{{- define "berth.job" -}}
{{ .Values.monitoring.job | default (printf "%s/%s" .Release.Namespace .Release.Name) }}
{{- end }}

{{- define "berth.placement" -}}
# Never berth itself: it could not start without being scheduled.
schedulerName: default-scheduler
priorityClassName: {{ .priorityClassName | quote }}
tolerations: {{ toJson .tolerations }}
nodeSelector: {{ toJson .nodeSelector }}
{{- with .imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "berth.confinement" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
resources:
  requests: {cpu: {{ .cpu | quote }}, memory: {{ .memory | quote }}}
  limits: {memory: {{ .memory | quote }}}
{{- end }}
