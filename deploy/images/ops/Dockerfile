# A root for calling services and filtering their logs. See docs/docker.md.
FROM debian:stable-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl gawk git jq openssh-client procps ripgrep rsync zstd \
    && rm -rf /var/lib/apt/lists/*
