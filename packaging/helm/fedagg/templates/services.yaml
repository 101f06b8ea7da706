{{- if not .Values.brokerOnly }}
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
      {{- if .Values.tls.secretName }}
      appProtocol: tcp # Otherwise a service mesh would guess HTTP/2 without TLS from the name.
      {{- end }}
      {{- with .Values.service.nodePort }}
      nodePort: {{ . }}
      {{- end }}
---
{{- end }}
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-http
  labels: {{ include "fedagg.serverLabels" . | nindent 4 }}
spec:
  selector: {{ include "fedagg.serverLabels" . | nindent 4 }}
  ports:
    - name: http
      port: 8081
      targetPort: {{ if .Values.publishStatus }}http{{ else }}metrics{{ end }}
