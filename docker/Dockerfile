# The targets are `aggregator` and `client`. docs/containers.md has the commands.
# An image includes the CUDA modules if BUILD_BASE has a CUDA Toolkit.
# BASE and BUILD_BASE must be the same release of Debian or Ubuntu.
ARG BASE=debian:12-slim
ARG BUILD_BASE=$BASE

FROM $BUILD_BASE AS build-aggregator
COPY . /source
RUN /source/scripts/package deb

FROM $BUILD_BASE AS build-client
COPY . /source
RUN /source/scripts/package client

FROM $BASE AS runtime
# Every user can write here, as in /tmp, because OpenShift runs a container as a random user.
RUN install -d -m 1777 /var/lib/fedagg
WORKDIR /var/lib/fedagg
ENTRYPOINT ["fedagg"]

FROM runtime AS client
RUN --mount=type=bind,from=build-client,source=/source,target=/source \
    /source/scripts/lib/install_in_image.sh /source/dist/fedagg-client_*.deb dataset-fashion-mnist
USER 65532:65532
# Healthy while there is an established TCP connection (state 01), to the server or to the broker.
HEALTHCHECK --interval=10s --start-period=1m \
    CMD ["grep", "-Eqs", "^ *[0-9]+: [^ ]+ [^ ]+ 01 ", "/proc/net/tcp", "/proc/net/tcp6"]
CMD ["client", "--help"]

FROM runtime AS aggregator
RUN --mount=type=bind,from=build-aggregator,source=/source,target=/source \
    /source/scripts/lib/install_in_image.sh /source/dist/fedagg_*.deb
USER 65532:65532
VOLUME /var/lib/fedagg
EXPOSE 8080
HEALTHCHECK --interval=10s --start-period=1m CMD ["fedagg", "status", "--health", "run"]
CMD ["serve", "--out=run", "--listen=0.0.0.0:8080", "--certs=/etc/fedagg"]
