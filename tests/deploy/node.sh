#!/usr/bin/env bash
# node.sh N: runs a whole Kubernetes cluster on 10.90.0.N, with its state in the working directory.
# The script is process 1 of its own namespaces. It runs as the root of an unprivileged user
# namespace, and has no default route.
set -euo pipefail
node=10.90.0.$1 pods=10.88.$1 services=10.96.$1.0/24
until_it_works() { until "$@" &>/dev/null; do sleep 0.2; done; }
start() { "$@" &>"$1.log" & }

for folder in /run /var/lib /var/log; do mount -t tmpfs none $folder; done
mount --make-rshared /
hostname "node-$1"
ip link set lo up
ip link add br0 type bridge
ip address add "$pods.1/24" dev br0
ip link set br0 up
until_it_works ip link show wan # The test creates this link.
ip address add "$node/24" dev wan
ip link set wan up
ip route add "$services" dev br0
nft "add table ip wan; add chain ip wan out { type nat hook postrouting priority 100; };
  add rule ip wan out oifname wan masquerade"

mkdir cni
cat >cni/bridge.conflist <<END
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "br0",
  "isGateway": true, "ipam": {"type": "host-local", "subnet": "$pods.0/24",
  "routes": [{"dst": "$services"}, {"dst": "10.90.0.0/24"}]}}]}
END
cat >containerd.toml <<END
version = 2
root = "/var/lib/containerd"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:latest"
disable_cgroup = true
disable_apparmor = true
disable_hugetlb_controller = true
restrict_oom_score_adj = true
cni = { bin_dir = "/usr/lib/cni", conf_dir = "$PWD/cni" }
END
cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
featureGates: { KubeletInUserNamespace: true }
address: $node
authentication: { anonymous: { enabled: true }, webhook: { enabled: false } }
authorization: { mode: AlwaysAllow }
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
cgroupsPerQOS: false
enforceNodeAllocatable: []
evictionHard: { memory.available: 100Mi }
failSwapOn: false
imageGCHighThresholdPercent: 100
makeIPTablesUtilChains: false
resolvConf: ""
volumePluginDir: $PWD/plugins
END

start containerd --config containerd.toml
openssl genrsa -out accounts.key 2048
start etcd --data-dir /var/lib/etcd
start kube-apiserver --etcd-servers http://127.0.0.1:2379 --bind-address "$node" \
  --advertise-address "$node" --cert-dir certs --token-auth-file tokens.csv --authorization-mode RBAC \
  --service-cluster-ip-range "$services" --kubelet-preferred-address-types InternalIP \
  --service-account-key-file accounts.key --service-account-signing-key-file accounts.key \
  --service-account-issuer https://test.invalid
until_it_works ctr version
for image in ../*.tar; do ctr --namespace k8s.io images import "$image"; done
until_it_works kubectl --kubeconfig config get --raw /readyz
start kube-controller-manager --kubeconfig config --leader-elect=false --secure-port 0 \
  --service-account-private-key-file accounts.key --root-ca-file certs/apiserver.crt \
  --flex-volume-plugin-dir "$PWD/plugins"
start kube-scheduler --kubeconfig config --leader-elect=false --secure-port 0
start kubelet --config kubelet.yaml --kubeconfig config --root-dir "$PWD/kubelet" \
  --cert-dir "$PWD/kubelet-certs" --node-ip "$node"
start kube-proxy --kubeconfig config --proxy-mode nftables --cluster-cidr "$pods.0/24" \
  --nodeport-addresses "$node/32" --feature-gates KubeletInUserNamespace=true --oom-score-adj 0 \
  --conntrack-max-per-core 0 --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0
until_it_works kubectl --kubeconfig config wait --for=condition=Ready "node/node-$1"
touch ready
wait
