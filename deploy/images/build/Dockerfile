# A root for compiling and testing Go, Node.js, Python and C. See docs/docker.md.
FROM golang:1.27 AS go
FROM node:26-slim AS node

FROM debian:stable-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends \
        ca-certificates curl g++ git jq make openssh-client patch pkgconf procps python3-venv ripgrep unzip xz-utils \
    && rm -rf /var/lib/apt/lists/*
COPY --from=go /usr/local/go /usr/local/go
COPY --from=node /usr/local/bin/node /usr/local/bin/
COPY --from=node /usr/local/lib/node_modules/npm /usr/local/lib/node_modules/npm
RUN for name in npm npx; do ln -s ../lib/node_modules/npm/bin/$name-cli.js /usr/local/bin/$name; done
ENV PATH=/usr/local/go/bin:/usr/local/bin:/usr/bin:/bin
