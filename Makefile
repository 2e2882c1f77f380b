# RACE=1 adds the race detector, which needs a C compiler.
export GOFLAGS += -trimpath $(if $(RACE),-race)
export CGO_ENABLED = $(if $(RACE),1,0)

.PHONY: build demo test bench lint

build:
	go build -o bin/ ./cmd/...

demo: build
	@PATH="$(CURDIR)/bin:$$PATH" scripts/demo.sh

# Most tests wait for processes, so many run at once.
test:
	go test -vet=off -count=1 -parallel 6 $(TESTFLAGS) ./...

# TOPICS picks some, such as TOPICS='latency output'.
bench:
	go run ./bench $(TOPICS)

lint:
	go vet ./...
	golangci-lint run ./...
