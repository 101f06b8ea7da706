{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "fedagg.name" . }}
  labels: {{ include "fedagg.labels" . | fromYaml | merge dict .Values.serviceMonitor.labels | toJson }}
spec:
  jobLabel: app.kubernetes.io/name # The alert rules look for the job `fedagg`.
  selector:
    matchLabels: {{ include "fedagg.serverLabels" . | nindent 6 }}
  endpoints:
    - { port: http, interval: {{ quote .Values.serviceMonitor.interval }} }
{{- end }}
