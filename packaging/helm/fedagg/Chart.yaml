apiVersion: v2
name: fedagg
description: One run of a federated-learning aggregation server
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
