# The targets are `aggregator` and `client`; docs/containers.md has the commands. An image has the
# CUDA modules if BUILD_BASE has a CUDA Toolkit. Both bases must be of one release of Debian or Ubuntu.
ARG BASE=debian:12-slim
ARG BUILD_BASE=$BASE

FROM $BUILD_BASE AS build-aggregator
COPY . /source
RUN /source/scripts/package deb

FROM $BUILD_BASE AS build-client
COPY . /source
RUN /source/scripts/package client

FROM $BASE AS runtime
# Open to every user, as /tmp is: OpenShift picks one at random.
RUN install -d -m 1777 /var/lib/fedagg
WORKDIR /var/lib/fedagg
ENTRYPOINT ["fedagg"]

FROM runtime AS client
RUN --mount=type=bind,from=build-client,source=/source,target=/source \
    /source/scripts/lib/install_in_image.sh /source/dist/fedagg-client_*.deb dataset-fashion-mnist
USER 65532:65532
# State 01 is that of an established connection: to the server, or to the broker.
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
