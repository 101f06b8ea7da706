apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "fedagg.name" . }}
  labels: {{ include "fedagg.labels" . | nindent 4 }}
data:
  run.yaml: {{ include "fedagg.run" . | toJson }}
