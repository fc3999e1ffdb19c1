# Build from the repository's root:
#   docker build -f deploy/Dockerfile -t portico .                            # with Node, uv, Python and git
#   docker build -f deploy/Dockerfile -t portico:minimal --target minimal .   # the gateway alone
# To use a binary that is already built, add `--build-context binary=FOLDER`.
ARG RUST_IMAGE=docker.io/library/rust:1.100-bookworm
ARG MINIMAL_IMAGE=gcr.io/distroless/cc-debian12
# Debian 12's git is too old for parts of the library that mcp-server-git uses.
ARG NODE_IMAGE=docker.io/library/node:26-trixie-slim
ARG UV_IMAGE=ghcr.io/astral-sh/uv:0.14

FROM ${RUST_IMAGE} AS build
WORKDIR /src
COPY . .
RUN cargo install --locked --path gateway --root /out

FROM scratch AS binary
COPY --from=build /out/bin/portico /

FROM ${UV_IMAGE} AS uv

FROM ${MINIMAL_IMAGE} AS minimal
COPY --from=binary --chmod=755 /portico /usr/local/bin/portico
# The base has no shell, and copying is the one way to make a folder with an owner.
COPY --chown=65532:65532 LICENSE /var/lib/portico/
ENV HOME=/var/lib/portico
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["/usr/local/bin/portico"]
CMD ["serve", "--config=/etc/portico/portico.yaml", "--listen=0.0.0.0:8080", "--state-dir=/var/lib/portico/state"]

FROM ${NODE_IMAGE} AS full
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates git python3 \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 65532 portico \
    && useradd --uid 65532 --gid 65532 --key UID_MAX=65532 --no-log-init --create-home portico \
    && install -d -o portico -g portico /var/lib/portico
COPY --from=uv /uv /uvx /usr/local/bin/
COPY --from=binary --chmod=755 /portico /usr/local/bin/portico
COPY LICENSE /usr/share/doc/portico/
ENV HOME=/home/portico
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["/usr/local/bin/portico"]
CMD ["serve", "--config=/etc/portico/portico.yaml", "--listen=0.0.0.0:8080", "--state-dir=/var/lib/portico/state"]
