{{- $release := .Release.Name }}
{{- $values := .Values }}
{{- $configDigest := include (print $.Template.BasePath "/config.yaml") $ | sha256sum | trunc 16 }}
{{- range $name, $service := .Values.services }}
{{- $selector := include "berth.selector" (list $ $name) }}
---
apiVersion: apps/v1
kind: Deployment
{{ include "berth.metadata" (list $ (print $release "-" $name) $name) }}
spec:
  replicas: {{ ternary 1 $service.replicas (and $values.shadow (eq $name "worker")) }}
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- include "berth.labels" (list $ $name $values.podLabels) | nindent 8 }}
      annotations: {{- merge (dict "berth.dev/config" $configDigest) $values.podAnnotations | toYaml | nindent 8 }}
    spec:
      {{- include "berth.placement" $values | nindent 6 }}
      serviceAccountName: {{ $release }}-{{ $name }}
      automountServiceAccountToken: {{ not (has $name (list "queue" "gateway")) }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- $selector | nindent 14 }}
      containers:
        - name: berth
          image: {{ $values.image | quote }}
          {{- with $values.imagePullPolicy }}
          imagePullPolicy: {{ . }}
          {{- end }}
          args:
            - serve
            - {{ $name }}
            - --in-cluster
            - --listen=[::]:7070
            - --metrics-listen=[::]:9090
            - --cluster-name={{ $release }}{{ if $values.shadow }}-shadow{{ end }}
            - --lease-namespace={{ $.Release.Namespace }}
            - --config=/etc/berth/config/config.json
            - {{ printf "--node-selector=%s" $values.poolSelector | quote }}
            - {{ printf "--redis=%s" (default (printf "redis://%s-redis:6379" $release) $values.redis.url) | quote }}
            - --redis-password-file=/etc/berth/access/redis-password
            - --peer-tls=/etc/berth/tls
            {{- range $peer := without (keys $values.services | sortAlpha) "gateway" }}
            - --peer={{ $peer }}={{ $release }}-{{ $peer }}:7070
            {{- end }}
            {{- if $values.shadow }}
            - --shadow
            {{- end }}
            {{- if $values.takeOver }}
            - --take-over
            {{- end }}
            {{- if eq $name "gateway" }}
            - --console=[::]:7080
            - --tls=/etc/berth/gateway-tls
            - --tokens=/etc/berth/access/tokens
            {{- else if eq $name "watcher" }}
            {{- if contains "\"conditions\":" (toJson $values.rebalancer.policy) }}
            - --pod-conditions
            {{- end }}
            {{- else if eq $name "estimator" }}
            {{- if $values.estimator.nodeGroups }}
            - --node-groups=/etc/berth/config/node-groups.json
            {{- end }}
            - --provider={{ $values.estimator.provider }}
            {{- with $values.estimator.providerAddress }}
            - {{ printf "--provider-address=%s" . | quote }}
            {{- end }}
            {{- if $values.estimator.providerTlsSecret }}
            - --provider-tls=/etc/berth/provider-tls
            {{- end }}
            - --provision-seconds={{ $values.estimator.provisionSeconds }}
            {{- with $values.estimator.scaleDown }}
            - --scale-down={{ . }}
            - --scale-down-after-seconds={{ $values.estimator.scaleDownAfterSeconds }}
            - --scale-down-headroom={{ $values.estimator.scaleDownHeadroom }}
            {{- end }}
            {{- if and $values.rebalancer.policy $values.rebalancer.evict }}
            - --policy=/etc/berth/config/policy.json
            - --evict
            {{- end }}
            {{- range $resource, $amount := $values.estimator.limits }}
            - --limit={{ $resource }}={{ $amount }}
            {{- end }}
            {{- else if eq $name "rebalancer" }}
            {{- if $values.rebalancer.policy }}
            - --policy=/etc/berth/config/policy.json
            {{- end }}
            - {{ printf "--metrics-source=%s" $values.rebalancer.metricsSource | quote }}
            - --balance-window-seconds={{ $values.rebalancer.balanceWindowSeconds }}
            {{- if $values.rebalancer.evict }}
            - --evict
            {{- end }}
            {{- if $values.rebalancer.otherSchedulers }}
            - --other-schedulers
            {{- end }}
            {{- end }}
          {{- with $values.env }}
          env:
            {{- range $key, $value := . }}
            - {name: {{ $key | quote }}, value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}}
            {{- end }}
          {{- end }}
          ports:
            - {name: grpc, containerPort: 7070}
            - {name: metrics, containerPort: 9090}
            {{- if eq $name "gateway" }}
            - {name: console, containerPort: 7080}
            {{- end }}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 10
            failureThreshold: 6
          {{- include "berth.confinement" $service | nindent 10 }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: config, mountPath: /etc/berth/config, readOnly: true}
            - {name: tls, mountPath: /etc/berth/tls, readOnly: true}
            - {name: access, mountPath: /etc/berth/access, readOnly: true}
            {{- if eq $name "gateway" }}
            - {name: gateway-tls, mountPath: /etc/berth/gateway-tls, readOnly: true}
            {{- end }}
            {{- if and (eq $name "estimator") $values.estimator.providerTlsSecret }}
            - {name: provider-tls, mountPath: /etc/berth/provider-tls, readOnly: true}
            {{- end }}
      volumes:
        {{- if and (eq $name "estimator") $values.estimator.providerTlsSecret }}
        - {name: provider-tls, secret: {secretName: {{ $values.estimator.providerTlsSecret | quote }}}}
        {{- end }}
        - {name: tmp, emptyDir: {medium: Memory, sizeLimit: 16Mi}}
        - {name: config, configMap: {name: {{ $release }}}}
        - {name: tls, secret: {secretName: {{ $release }}-tls}}
        {{- /* A pod waits for the keys that `items` names, and this Secret is the last to be filled. */}}
        {{- if eq $name "gateway" }}
        - name: access
          secret:
            secretName: {{ $release }}-access
            items: [{key: redis-password, path: redis-password}, {key: tokens, path: tokens}]
        - {name: gateway-tls, secret: {secretName: {{ $release }}-gateway-tls}}
        {{- else }}
        - {name: access, secret: {secretName: {{ $release }}-access, items: [{key: redis-password, path: redis-password}]}}
        {{- end }}
---
apiVersion: v1
kind: Service
{{ include "berth.metadata" (list $ (print $release "-" $name) $name) }}
spec:
  {{- if ne $name "gateway" }}
  clusterIP: None  # so that a caller sees every replica
  publishNotReadyAddresses: true  # `berth pause` and the metrics matter most while it cannot schedule
  {{- end }}
  selector: {{- $selector | nindent 4 }}
  ports:
    - {name: grpc, port: 7070}
    - {name: metrics, port: 9090}
    {{- if eq $name "gateway" }}
    - {name: console, port: 7080}
    {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "berth.metadata" (list $ (print $release "-" $name) $name) }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- $selector | nindent 6 }}
{{- end }}
