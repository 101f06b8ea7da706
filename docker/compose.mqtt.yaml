# A server and two clients that talk only through a broker and a store, on Compose's private network:
#   PASSWORD=$(openssl rand -hex 16) docker compose -f docker/compose.mqtt.yaml up
# Between real sites, give each user its own password, and use mqtts:// and https://.
name: fedagg-mqtt

x-password: &password ${PASSWORD:?of eight or more characters}

x-fedagg: &fedagg
  pull_policy: never
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on: [broker, store]
  environment: { FEDAGG_MQTT_PASSWORD: *password }

services:
  broker:
    image: eclipse-mosquitto:2
    environment: { PASSWORD: *password }
    entrypoint: [sh, -ec]
    command:
      - |
        for user in fedagg-server site-a site-b; do echo "$$user:$$PASSWORD"; done >/tmp/users
        mosquitto_passwd -U /tmp/users
        chmod 644 /tmp/users
        exec mosquitto -c /mosquitto/config/mosquitto.conf
    volumes:
      - ./mosquitto.conf:/mosquitto/config/mosquitto.conf:ro
      - ../packaging/mosquitto.acl:/mosquitto/config/acl:ro

  # MinIO is no longer on Docker Hub. This is its last public release, which gets no more updates.
  store:
    image: ${MINIO_IMAGE:-quay.io/minio/minio:RELEASE.2025-09-07T16-13-09Z}
    environment:
      MINIO_ROOT_USER: fedagg
      MINIO_ROOT_PASSWORD: *password
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
    entrypoint: [sh, -ec]
    command: ["mkdir -p /data/models; exec minio server /data"]
    volumes: ["objects:/data"]

  aggregator:
    <<: *fedagg
    image: fedagg:latest
    build: { context: .., dockerfile: docker/Dockerfile, target: aggregator }
    environment:
      FEDAGG_MQTT_PASSWORD: *password
      AWS_ACCESS_KEY_ID: fedagg
      AWS_SECRET_ACCESS_KEY: *password
    command: serve --out run --mqtt mqtt://broker --s3 http://store:9000/models --run-id demo --insecure
    volumes: ["state:/var/lib/fedagg"]

  site-a:
    <<: *fedagg
    image: fedagg-client:latest
    build: { context: .., dockerfile: docker/Dockerfile, target: client }
    command: client --server mqtt://broker --run-id demo --name site-a --shard 0/2 --insecure

  site-b:
    <<: *fedagg
    image: fedagg-client:latest
    command: client --server mqtt://broker --run-id demo --name site-b --shard 1/2 --insecure

volumes:
  objects:
  state:
