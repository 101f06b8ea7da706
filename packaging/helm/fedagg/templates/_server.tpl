{{/* The server's pod. */}}
{{- define "fedagg.server" -}}
metadata:
  labels: {{ merge (include "fedagg.serverLabels" . | fromYaml) (include "fedagg.strings" .Values.podLabels | fromJson) | toJson }}
  annotations: {{ merge (include "fedagg.strings" .Values.podAnnotations | fromJson) (include "fedagg.serverAnnotations" . | fromYaml) | toJson }}
spec:
  {{- include "fedagg.pod" . | nindent 2 }}
  restartPolicy: {{ .Values.restartPolicy | default "Never" }}
  {{- with include "fedagg.serviceAccount" . }}
  serviceAccountName: {{ quote . }}
  {{- end }}
  {{- with .Values.runtimeClassName }}
  runtimeClassName: {{ quote . }}
  {{- end }}
  containers:
    - name: server
      {{- include "fedagg.container" . | nindent 6 }}
      args:
        - serve
        - --config=/etc/fedagg/run/run.yaml
        - --out=/var/lib/fedagg/run
        - --listen={{ if .Values.brokerOnly }}127.0.0.1{{ else }}0.0.0.0{{ end }}:8080
        - --http={{ if .Values.publishStatus }}0.0.0.0{{ else }}127.0.0.1{{ end }}:8081
        - --metrics=0.0.0.0:9090
        {{- with .Values.rounds }}
        - --rounds={{ int . }}
        {{- end }}
        {{- if .Values.tls.secretName }}
        - --tls-cert=/etc/fedagg/tls/tls.crt
        - --tls-key=/etc/fedagg/tls/tls.key
        {{- end }}
        {{- if .Values.tls.clientCertificates }}
        - --client-ca=/etc/fedagg/tls/ca.crt
        {{- end }}
        {{- if .Values.roster.secretName }}
        - --roster=/etc/fedagg/roster/roster
        {{- end }}
        {{- if .Values.adminToken.secretName }}
        - --admin-token-file=/etc/fedagg/admin/token
        {{- end }}
        {{- if .Values.insecure }}
        - --insecure
        {{- end }}
      env: {{ include "fedagg.serverEnv" . }}
      envFrom: {{ .Values.envFrom | default list | toJson }}
      {{- /* Ports on loopback are not declared, because some meshes forward declared ports to loopback. */}}
      ports:
        - { name: metrics, containerPort: 9090 }
        {{- if not .Values.brokerOnly }}
        - { name: grpc, containerPort: 8080 }
        {{- end }}
        {{- if .Values.publishStatus }}
        - { name: http, containerPort: 8081 }
        {{- end }}
      startupProbe:
        httpGet: { path: /healthz, port: metrics }
        periodSeconds: 1
        failureThreshold: 600
      {{- /* This uses the status page's address, so that a flood on the metrics port cannot kill the server. */}}
      livenessProbe:
        exec: { command: [fedagg, status, --health, /var/lib/fedagg/run] }
        timeoutSeconds: 5
        failureThreshold: 6
      readinessProbe:
        httpGet: { path: /readyz, port: metrics }
        timeoutSeconds: 5
      resources: {{ include "fedagg.serverResources" . }}
      terminationMessagePolicy: FallbackToLogsOnError
      {{- $secrets := dict "tls" .Values.tls "roster" .Values.roster "admin" .Values.adminToken }}
      {{- /* These use no subPath, so that the kubelet updates a renewed Secret in the running pod. */}}
      volumeMounts:
        - { name: state, mountPath: /var/lib/fedagg }
        - { name: tmp, mountPath: /tmp }
        - { name: run, mountPath: /etc/fedagg/run }
        {{- range $name, $secret := $secrets }}
        {{- if $secret.secretName }}
        - { name: {{ $name }}, mountPath: /etc/fedagg/{{ $name }} }
        {{- end }}
        {{- end }}
        {{- range .Values.extraVolumeMounts }}
        - {{ toJson . }}
        {{- end }}
  volumes:
    - { name: state, persistentVolumeClaim: { claimName: {{ include "fedagg.claim" . }} } }
    - { name: tmp, emptyDir: {} }
    - { name: run, configMap: { name: {{ include "fedagg.name" . }} } }
    {{- range $name, $secret := $secrets }}
    {{- with $secret.secretName }}
    - { name: {{ $name }}, secret: { secretName: {{ quote . }} } }
    {{- end }}
    {{- end }}
    {{- range .Values.extraVolumes }}
    - {{ toJson . }}
    {{- end }}
{{- end }}

{{/* A Job's pod template cannot be changed, so a changed template needs a new Job name. */}}
{{- define "fedagg.jobName" -}}
{{ .Release.Name }}-{{ include "fedagg.server" . | sha256sum | trunc 8 }}
{{- end }}

{{/*
A Job ends, or replaces a failed server, only when all of its pod's ordinary containers have exited.
So these annotations ask Istio and Linkerd for a native sidecar, which ends with the server.
*/}}
{{- define "fedagg.serverAnnotations" -}}
checksum/run: {{ include "fedagg.run" . | sha256sum | quote }}
kubectl.kubernetes.io/default-container: server
sidecar.istio.io/nativeSidecar: "true"
config.alpha.linkerd.io/proxy-enable-native-sidecar: "true"
config.beta.linkerd.io/proxy-enable-native-sidecar: "true"
{{- end }}

{{- define "fedagg.serverResources" -}}
{{- $gpus := dict }}
{{- with .Values.gpus }}
{{- $gpus = dict "limits" (dict "nvidia.com/gpu" .) }}
{{- end }}
{{- merge $gpus (.Values.resources | default dict) | toJson }}
{{- end }}

{{/* NVIDIA's base images set NVIDIA_VISIBLE_DEVICES=all, which gives a pod every GPU of its node. */}}
{{- define "fedagg.serverEnv" -}}
{{- $env := .Values.env | default list }}
{{- $isDecided := include "fedagg.hasGpu" . }}
{{- range $env }}
{{- $isDecided = or $isDecided (eq .name "NVIDIA_VISIBLE_DEVICES") }}
{{- end }}
{{- if not $isDecided }}
{{- $env = prepend $env (dict "name" "NVIDIA_VISIBLE_DEVICES" "value" "void") }}
{{- end }}
{{- toJson $env }}
{{- end }}
