{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: {{ .Release.Name }}, namespace: {{ .Release.Namespace }}}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: berth, app.kubernetes.io/instance: {{ .Release.Name }}}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: berth, app.kubernetes.io/instance: {{ .Release.Name }}}
      ports: [{port: 7070}, {port: 6379}]
    {{- with .Values.networkPolicy.metricsFrom }}
    - {from: {{ toJson . }}, ports: [{port: 9090}]}
    {{- end }}
{{- with .Values.networkPolicy.gatewayFrom }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: {{ $.Release.Name }}-gateway, namespace: {{ $.Release.Namespace }}}
spec:
  podSelector:
    matchLabels: {{- include "berth.labels" (list $.Release.Name "gateway") | nindent 6 }}
  ingress:
    - {from: {{ toJson . }}, ports: [{port: 7070}, {port: 7080}]}
{{- end }}
{{- end }}
