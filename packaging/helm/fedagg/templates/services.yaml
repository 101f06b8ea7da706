apiVersion: v1
kind: Service
metadata:
  name: {{ include "fedagg.name" . }}
  labels: {{ include "fedagg.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector: {{ include "fedagg.serverLabels" . | nindent 4 }}
  ports:
    - name: grpc
      port: {{ .Values.service.port }}
      targetPort: grpc
      {{- with .Values.service.nodePort }}
      nodePort: {{ . }}
      {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-http
  labels: {{ include "fedagg.serverLabels" . | nindent 4 }}
spec:
  selector: {{ include "fedagg.serverLabels" . | nindent 4 }}
  ports:
    - { name: http, port: 8081, targetPort: http }
