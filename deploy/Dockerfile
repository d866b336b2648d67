# Build from the repository's root. See docs/deploy.md.

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo install --locked --path cdc --root /out

FROM debian:bookworm-slim
# Sinks check certificates against the system's authorities, and --tz takes its zones.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates tzdata \
    && rm -rf /var/lib/apt/lists/* \
    && install --directory --owner 65532 --group 65532 --mode 0700 /var/lib/tiderace
COPY --from=build /out/bin/cdc /usr/local/bin/cdc
COPY LICENSE /usr/share/doc/tiderace/LICENSE
# By number, so that Kubernetes can tell that it is not root.
USER 65532:65532
WORKDIR /var/lib/tiderace
EXPOSE 8300
# No shell in between, so that SIGTERM reaches it.
ENTRYPOINT ["cdc"]
CMD ["playground"]
