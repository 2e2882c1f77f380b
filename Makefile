# RACE=1 adds the race detector, which needs a C compiler.
export GOFLAGS += -trimpath $(if $(RACE),-race)
export CGO_ENABLED = $(if $(RACE),1,0)

PREFIX = /usr/local
TARGETS = linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64 windows/arm64

.PHONY: build install dist try-install demo test bench chaos lint

build:
	go build -o bin/ ./cmd/...

# It does not build, so that root needs no Go.
install:
	scripts/install.sh bin "$(PREFIX)" "$(DESTDIR)"

dist:
	scripts/dist.sh $(TARGETS)

try-install:
	scripts/try-install.sh

demo: build
	@PATH="$(CURDIR)/bin:$$PATH" scripts/demo.sh

# Most tests wait for processes, so many run at once. RAPID_SEED=0 gives the property tests new cases.
RAPID_SEED ?= 1
test:
	RAPID_SEED=$(RAPID_SEED) go test -vet=off -count=1 -parallel 6 $(TESTFLAGS) ./...

# TOPICS picks some, such as TOPICS='latency output'.
bench:
	go run ./bench $(TOPICS)

# Needs root and clickhouse-server. CHAOS holds flags, such as CHAOS='-jobs 500 -seed 7'.
chaos:
	go run ./chaos $(CHAOS)

lint:
	go vet ./...
	golangci-lint run ./...
