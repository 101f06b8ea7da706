image: fedagg:latest
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# The server's settings, as the text of a file for `fedagg serve --config`. Give it with
# --set-file run=run.yaml, or here under `run: |`. A map is refused, since Helm changes its values.
# The chart itself sets listen, http, metrics, out and the paths of the credentials.
run:

# Overrides the rounds in those, for `helm upgrade --reuse-values --set rounds=N`.
rounds:

# Each of these names a Secret that you made. Both TLS and a way to know clients are required,
# unless `insecure` or `brokerOnly` is true.
tls:
  secretName: "" # With the keys tls.crt and tls.key. A renewal reaches the running server.
  clientCertificates: false # Whether to take those that its ca.crt signed.
roster:
  secretName: "" # With the key roster. A change reaches the running server.
adminToken:
  secretName: "" # With the key token, for `fedagg ctl` from outside the pod.
insecure: false

# For a run whose clients all come through the broker that `run` names. The gRPC port then stays on
# the pod's loopback, has no Service, and needs no TLS.
brokerOnly: false

# Lets the whole cluster read the status page, with the clients' names, hardware and metrics, and no
# credential. Otherwise the cluster gets only the probes and /metrics.
publishStatus: false

# For the server's container, as Kubernetes spells them: for example the AWS_* variables and
# FEDAGG_MQTT_PASSWORD, and a volume with the CA of a broker or store.
env: []
envFrom: []
extraVolumes: []
extraVolumeMounts: []

# The server's account, for a web identity such as EKS's eks.amazonaws.com/role-arn.
serviceAccount:
  create: false
  name: "" # With `create`, the release's name by default. Otherwise an account that exists.
  annotations: {}

podAnnotations: {}
podLabels: {}

# The run folder's volume, which `helm uninstall` leaves. Updates that do not fit in memory are
# spilled there, so allow the model's size for each client of a round, and 20 times more for
# checkpoints. The default is enough for 50 clients and a model of 100 MB.
persistence:
  existingClaim: ""
  size: 10Gi
  storageClassName: # The cluster's default.

# Adds a pod that has the volume, to copy the model from once the server has exited.
reader: false

# How many of the server's pods may fail or be deleted before the Job gives up. Evictions are free.
backoffLimit: 20

# OnFailure restarts the server inside its pod. Use it if something other than Istio or Linkerd
# injects an ordinary container, which keeps a failed pod alive. Evictions then count as failures.
restartPolicy: Never

# The server's memory budget follows the memory limit, so keep one.
resources:
  requests: { cpu: "2", memory: 4Gi }
  limits: { memory: 4Gi }
gpus: 0 # Of nvidia.com/gpu, with the CUDA image. The pod then tolerates the taint of that name.
runtimeClassName: ""
nodeSelector: {}
tolerations: []

# For clients. The metrics have a Service of their own, RELEASE-http, inside the cluster.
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
