# Sluice's three programs. A worker's sandboxes see this image's system folders, so build on it
# to give agents more tools.
FROM golang:1.27 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -o /out/ ./cmd/...

FROM debian:stable-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl git \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --home-dir /var/lib/sluice sluice \
    && install -d -o sluice -g sluice -m 700 /var/lib/sluice
COPY --from=build /out/ /usr/local/bin/
ENV SLUICE_STATE=/var/lib/sluice
USER sluice
CMD ["dispatcher"]
