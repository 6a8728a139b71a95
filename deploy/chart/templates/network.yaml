{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "berth.metadata" (list $ $.Release.Name "") }}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: berth, app.kubernetes.io/instance: {{ .Release.Name | quote }}}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: berth, app.kubernetes.io/instance: {{ .Release.Name | quote }}}
      ports: [{port: 7070}, {port: 6379}]
    {{- with .Values.networkPolicy.metricsFrom }}
    - {from: {{ toJson . }}, ports: [{port: 9090}]}
    {{- end }}
{{- with .Values.networkPolicy.gatewayFrom }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "berth.metadata" (list $ (print $.Release.Name "-gateway") "gateway") }}
spec:
  podSelector:
    matchLabels: {{- include "berth.selector" (list $ "gateway") | nindent 6 }}
  ingress:
    - {from: {{ toJson . }}, ports: [{port: 7070}, {port: 7080}]}
{{- end }}
{{- end }}
