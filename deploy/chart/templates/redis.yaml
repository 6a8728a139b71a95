{{- if not .Values.redis.url }}
{{- $selector := include "berth.selector" (list $ "redis") }}
# It keeps nothing on disk: all of it can be rebuilt from Kubernetes.
apiVersion: apps/v1
kind: Deployment
{{ include "berth.metadata" (list $ (print $.Release.Name "-redis") "redis") }}
spec:
  strategy: {type: Recreate}  # never two at once
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  template:
    metadata:
      {{- /* No version among them, so that an upgrade of berth does not restart Redis. */}}
      labels: {{- merge (fromYaml $selector) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      {{- include "berth.placement" .Values | nindent 6 }}
      automountServiceAccountToken: false
      containers:
        - name: redis
          image: {{ .Values.redis.image | quote }}
          command: [sh, -c, 'echo "requirepass $PASSWORD" >/tmp/redis.conf && exec redis-server /tmp/redis.conf --save ""']
          env:
            - name: PASSWORD
              valueFrom: {secretKeyRef: {name: {{ .Release.Name }}-access, key: redis-password}}
          ports: [{name: redis, containerPort: 6379}]
          readinessProbe: {tcpSocket: {port: redis}, periodSeconds: 1}
          livenessProbe: {tcpSocket: {port: redis}}
          {{- include "berth.confinement" .Values.redis | nindent 10 }}
          volumeMounts: [{name: tmp, mountPath: /tmp}]
      volumes: [{name: tmp, emptyDir: {medium: Memory, sizeLimit: 1Mi}}]
---
apiVersion: v1
kind: Service
{{ include "berth.metadata" (list $ (print $.Release.Name "-redis") "redis") }}
spec:
  selector: {{- $selector | nindent 4 }}
  ports: [{name: redis, port: 6379}]
{{- end }}
