GOBIN="$PWD/.tools" CGO_ENABLED=0 go install -trimpath github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.16.0
