{{- $knowsClients := or .Values.roster.secretName .Values.tls.clientCertificates }}
{{- if not (or .Values.insecure (and .Values.tls.secretName $knowsClients)) }}
{{- fail "set tls.secretName and roster.secretName, or insecure=true on a network that you trust" }}
{{- end }}
{{- if and .Values.tls.clientCertificates (not .Values.tls.secretName) }}
{{- fail "tls.clientCertificates needs tls.secretName" }}
{{- end }}

{{- define "fedagg.server" -}}
metadata:
  labels: {{ include "fedagg.serverLabels" . | nindent 4 }}
  annotations:
    checksum/run: {{ include "fedagg.run" . | sha256sum | quote }}
spec:
  {{- include "fedagg.pod" . | nindent 2 }}
  restartPolicy: Never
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
        - --listen=0.0.0.0:8080
        - --http=0.0.0.0:8081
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
      ports:
        - { name: grpc, containerPort: 8080 }
        - { name: http, containerPort: 8081 }
      startupProbe:
        httpGet: { path: /healthz, port: http }
        periodSeconds: 1
        failureThreshold: 600
      livenessProbe:
        httpGet: { path: /healthz, port: http }
        timeoutSeconds: 5
        failureThreshold: 6
      readinessProbe:
        httpGet: { path: /readyz, port: http }
        timeoutSeconds: 5
      {{- $gpus := dict }}
      {{- with .Values.gpus }}
      {{- $gpus = dict "limits" (dict "nvidia.com/gpu" .) }}
      {{- end }}
      resources: {{ merge $gpus (.Values.resources | default dict) | toJson }}
      terminationMessagePolicy: FallbackToLogsOnError
      {{- $secrets := dict "tls" .Values.tls "roster" .Values.roster "admin" .Values.adminToken }}
      volumeMounts:
        - { name: state, mountPath: /var/lib/fedagg }
        - { name: tmp, mountPath: /tmp }
        - { name: run, mountPath: /etc/fedagg/run }
        {{- range $name, $secret := $secrets }}
        {{- if $secret.secretName }}
        - { name: {{ $name }}, mountPath: /etc/fedagg/{{ $name }} }
        {{- end }}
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
{{- end }}

{{- $server := include "fedagg.server" . }}
# A Job, because a run ends. Its pod cannot be changed, so a new pod means a new name.
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Release.Name }}-{{ sha256sum $server | trunc 8 }}
  labels: {{ include "fedagg.serverLabels" . | nindent 4 }}
spec:
  backoffLimit: {{ int .Values.backoffLimit }}
  podReplacementPolicy: Failed # Only once the last has let go of the run folder.
  podFailurePolicy:
    rules:
      - { action: Ignore, onPodConditions: [{ type: DisruptionTarget, status: "True" }] }
  template: {{ nindent 4 $server }}
