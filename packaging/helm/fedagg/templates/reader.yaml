{{- if .Values.reader }}
apiVersion: v1
kind: Pod
metadata:
  name: {{ .Release.Name }}-reader
  labels: {{ include "fedagg.labels" . | nindent 4 }}
  annotations:
    kubectl.kubernetes.io/default-container: reader
spec:
  {{- include "fedagg.pod" . | nindent 2 }}
  # Only one node can mount the volume. If a sidecar keeps the server's pod alive, that pod still has it.
  affinity:
    podAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - weight: 100
          podAffinityTerm:
            topologyKey: kubernetes.io/hostname
            labelSelector:
              matchLabels: {{ include "fedagg.serverLabels" . | nindent 16 }}
  containers:
    - name: reader
      {{- include "fedagg.container" . | nindent 6 }}
      command: [sh, -c, "trap exit TERM; sleep infinity & wait"]
      env: [{ name: NVIDIA_VISIBLE_DEVICES, value: void }]
      resources:
        requests: { cpu: 10m, memory: 32Mi }
        limits: { cpu: "1", memory: 256Mi }
      volumeMounts:
        - { name: state, mountPath: /var/lib/fedagg, readOnly: true }
  volumes:
    - { name: state, persistentVolumeClaim: { claimName: {{ include "fedagg.claim" . }} } }
{{- end }}
