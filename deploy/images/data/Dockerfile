# A root for working on CSV, JSON and SQLite files. See docs/docker.md.
FROM debian:stable-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl jq miller python3-pandas python3-venv sqlite3 unzip zstd \
    && rm -rf /var/lib/apt/lists/*
