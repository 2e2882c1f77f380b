package config

import (
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"
)

// Off in place of an address serves no HTTP.
const Off = "off"

// HTTP says where the services answer HTTP.
type HTTP struct {
	// Listen is the address of a dispatcher or of `sluice up`, and Worker that of a worker.
	Listen, Worker string
	// URL is where browsers find the console, if not at Listen.
	URL string
	// Cert and Key are PEM files, with which Listen speaks TLS.
	Cert, Key string
	// Rate is each agent's requests a second, and Concurrency how many it may have open, on one dispatcher.
	Rate, Concurrency int
}

func defaultHTTP() HTTP {
	return HTTP{Listen: "127.0.0.1:0", Worker: "127.0.0.1:0", Rate: 200, Concurrency: 128}
}

// CheckHTTPAddress returns an error unless address is HOST:PORT or [Off].
func CheckHTTPAddress(address string) error {
	_, port, _ := net.SplitHostPort(address)
	if _, err := strconv.ParseUint(port, 10, 16); err != nil && address != Off {
		return fmt.Errorf("expected HOST:PORT, such as 127.0.0.1:8080, or off, found %q", address)
	}
	return nil
}

func (l *loader) validateHTTP(h *HTTP) {
	if err := CheckHTTPAddress(h.Listen); err != nil {
		l.fail("http.listen", "%w", err)
	}
	if err := CheckHTTPAddress(h.Worker); err != nil {
		l.fail("http.worker", "%w", err)
	}
	atLeast(l, "http.rate", h.Rate, 1)
	atLeast(l, "http.concurrency", h.Concurrency, 1)
	switch {
	case h.Cert != "" && h.Key != "":
		l.resolvePath("http.cert", &h.Cert)
		l.resolvePath("http.key", &h.Key)
	case h.Cert != "":
		l.fail("http.cert", "TLS also needs http.key")
	case h.Key != "":
		l.fail("http.key", "TLS also needs http.cert")
	}
	if h.URL = strings.TrimSuffix(h.URL, "/"); h.URL == "" {
		return
	}
	l.validateURL("http.url", h.URL, "https", "http")
	if parsed, err := url.Parse(h.URL); err == nil && h.URL != parsed.Scheme+"://"+parsed.Host {
		l.fail("http.url", "the console is served at the root of its host; give only a scheme, a host and a port")
	}
}
