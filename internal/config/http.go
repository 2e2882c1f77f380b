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
}

func defaultHTTP() HTTP { return HTTP{Listen: "127.0.0.1:0", Worker: "127.0.0.1:0"} }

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
	if h.URL = strings.TrimSuffix(h.URL, "/"); h.URL == "" {
		return
	}
	l.validateURL("http.url", h.URL, "https", "http")
	if parsed, err := url.Parse(h.URL); err == nil && h.URL != parsed.Scheme+"://"+parsed.Host {
		l.fail("http.url", "the console is served at the root of its host; give only a scheme, a host and a port")
	}
}
