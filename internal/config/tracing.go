package config

// Tracing says where spans go.
type Tracing struct {
	// Endpoint is the base URL of an OTLP/HTTP receiver. Without one, no spans are made.
	Endpoint string
	// HeadersFile has a "Name: value" line for each header that the receiver needs.
	HeadersFile string `yaml:"headers_file"`
}

func (l *loader) validateTracing(t *Tracing) {
	if t.Endpoint != "" {
		l.validateURL("tracing.endpoint", t.Endpoint, "https", "http")
	} else if t.HeadersFile != "" {
		l.fail("tracing.headers_file", "needs tracing.endpoint as well")
	}
	if t.HeadersFile != "" {
		l.resolvePath("tracing.headers_file", &t.HeadersFile)
	}
}
