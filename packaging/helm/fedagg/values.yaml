image: fedagg:latest
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# The server's settings, as the text of a file for `fedagg serve --config`. Give it with
# --set-file run=run.yaml, or here under `run: |`. A map is refused, since Helm changes its values.
# The chart itself sets listen, http, out and the paths of the credentials.
run:

# Overrides the rounds in those, for `helm upgrade --reuse-values --set rounds=N`.
rounds:

# Each of these names a Secret that you made. Both TLS and a way to know clients are required,
# unless `insecure` is true.
tls:
  secretName: "" # With the keys tls.crt and tls.key.
  clientCertificates: false # Whether to take those that its ca.crt signed.
roster:
  secretName: "" # With the key roster. A change reaches the running server.
adminToken:
  secretName: "" # With the key token, for `fedagg ctl` from outside the pod.
insecure: false

# The run folder's volume, which `helm uninstall` leaves.
persistence:
  existingClaim: ""
  size: 10Gi
  storageClassName: # The cluster's default.

# Adds a pod that has the volume, to copy the model from once the server has exited.
reader: false

# How many of the server's pods may fail or be deleted before the Job gives up. Evictions are free.
backoffLimit: 20

resources:
  requests: { cpu: "2", memory: 4Gi }
  limits: { memory: 4Gi }
gpus: 0 # Of nvidia.com/gpu, with the CUDA image.
runtimeClassName: ""
nodeSelector: {}
tolerations: []

# For clients. The status page and the metrics have a Service of their own, inside the cluster.
service:
  type: ClusterIP
  port: 8080
  nodePort:
  annotations: {}

# OpenShift's, with TLS passed through. Clients dial port 443.
route:
  enabled: false
  host: ""

# The Prometheus Operator's.
serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}
