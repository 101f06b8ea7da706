{{- if .Values.reader }}
apiVersion: v1
kind: Pod
metadata:
  name: {{ .Release.Name }}-reader
  labels: {{ include "fedagg.labels" . | nindent 4 }}
spec:
  {{- include "fedagg.pod" . | nindent 2 }}
  containers:
    - name: reader
      {{- include "fedagg.container" . | nindent 6 }}
      command: [sh, -c, "trap exit TERM; sleep infinity & wait"]
      resources:
        requests: { cpu: 10m, memory: 32Mi }
        limits: { cpu: "1", memory: 256Mi }
      volumeMounts:
        - { name: state, mountPath: /var/lib/fedagg, readOnly: true }
  volumes:
    - { name: state, persistentVolumeClaim: { claimName: {{ include "fedagg.claim" . }} } }
{{- end }}
