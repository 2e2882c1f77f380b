package service

import (
	"crypto/tls"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"time"
)

// certificate is read again when its file changes, so that a renewal needs no restart.
type certificate struct {
	certFile, keyFile string
	log               *slog.Logger

	mu       sync.Mutex
	current  *tls.Certificate
	modified time.Time
}

func (c *certificate) refresh() error {
	info, err := os.Stat(c.certFile)
	if err != nil {
		return fmt.Errorf("http.cert: %w", err)
	}
	if c.current != nil && info.ModTime().Equal(c.modified) {
		return nil
	}
	pair, err := tls.LoadX509KeyPair(c.certFile, c.keyFile)
	if err != nil {
		return fmt.Errorf("http.cert and http.key: %w", err)
	}
	c.current, c.modified = &pair, info.ModTime()
	return nil
}

func (c *certificate) get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.refresh(); err != nil {
		c.log.Warn("keeping the last certificate", "error", err)
	}
	return c.current, nil
}

// host returns address if the certificate is valid for it, or else a name for which it is.
func (c *certificate) host(address string) string {
	if leaf := c.current.Leaf; leaf != nil && leaf.VerifyHostname(address) != nil {
		for _, name := range leaf.DNSNames {
			if !strings.HasPrefix(name, "*") {
				return name
			}
		}
	}
	return address
}
