# A server and two reference clients, over TLS: docker compose -f docker/compose.yaml up
# They share one volume of credentials. On several machines, give each client only its own files.
name: fedagg

x-locked-down: &locked-down
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-aggregator: &aggregator
  <<: *locked-down
  image: fedagg:latest
  pull_policy: never

x-client: &client
  <<: *locked-down
  image: fedagg-client:latest
  pull_policy: never
  volumes: ["certs:/etc/fedagg:ro"]
  working_dir: /etc/fedagg
  depends_on:
    certs: { condition: service_completed_successfully }

services:
  certs:
    <<: *aggregator
    build: { context: .., dockerfile: docker/Dockerfile, target: aggregator }
    entrypoint: [sh, -c]
    command: ["test -e roster || fedagg certs --out . --hosts aggregator --clients site-a,site-b"]
    volumes: ["certs:/var/lib/fedagg"]

  aggregator:
    <<: *aggregator
    command: serve --out run --listen 0.0.0.0:8080 --certs /etc/fedagg --http status:8081 --rounds 10
    networks:
      default: {}
      operator: { aliases: [status] }
    volumes: ["state:/var/lib/fedagg", "certs:/etc/fedagg:ro"]
    ports: ["127.0.0.1:8081:8081"]
    depends_on:
      certs: { condition: service_completed_successfully }

  site-a:
    <<: *client
    build: { context: .., dockerfile: docker/Dockerfile, target: client }
    command: >-
      client --server aggregator:8080 --shard 0/2
      --ca ca.pem --cert clients/site-a.pem --key clients/site-a.key

  site-b:
    <<: *client
    command: >-
      client --server aggregator:8080 --shard 1/2
      --ca ca.pem --cert clients/site-b.pem --key clients/site-b.key

# The status page listens only on the network `operator`, which has no clients. Docker forwards the
# published port to `operator`, because `default` is internal.
networks:
  default: { internal: true }
  operator: {}

volumes:
  certs:
  state:
