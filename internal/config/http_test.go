package config

import (
	"strings"
	"testing"
)

func TestBadHTTPAndTracingSettingsAreNamed(t *testing.T) {
	for setting, cause := range map[string]string{
		"SLUICE_HTTP_LISTEN=8080":                    "expected HOST:PORT",
		"SLUICE_HTTP_WORKER=:70000":                  "expected HOST:PORT",
		"SLUICE_HTTP_URL=sluice.example.com":         "starts with https://",
		"SLUICE_HTTP_URL=https://example.com/sluice": "at the root",
		"SLUICE_HTTP_CERT=cert.pem":                  "also needs http.key",
		"SLUICE_HTTP_KEY=key.pem":                    "also needs http.cert",
		"SLUICE_HTTP_RATE=0":                         "at least 1",
		"SLUICE_TRACING_ENDPOINT=localhost:4317":     "starts with https://",
		"SLUICE_TRACING_HEADERS_FILE=headers":        "needs tracing.endpoint",
	} {
		name, _, _ := strings.Cut(setting, "=")
		if _, err := Load("", []string{setting}); err == nil || !strings.Contains(err.Error(), name) || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s gave %v", setting, err)
		}
	}
	c, err := Load("", []string{"SLUICE_HTTP_WORKER=off", "SLUICE_HTTP_URL=https://example.com:8443/"})
	if err != nil || c.HTTP != (HTTP{Listen: "127.0.0.1:0", Worker: Off, URL: "https://example.com:8443", Rate: 200, Concurrency: 128}) {
		t.Errorf("got %+v, %v", c, err)
	}
}
