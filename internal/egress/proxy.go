// Package egress is a sandbox's only way out: a proxy that speaks HTTP, CONNECT and SOCKS5 on one
// port, reaches only the hosts that a job was given, and adds credentials that the job never sees.
package egress

import (
	"cmp"
	"context"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"

	"golang.org/x/net/http/httpproxy"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/egress/hostlist"
	"github.com/sluice/sluice/internal/output"
)

// Proxy holds what a worker's jobs share. It is safe for concurrent use.
type Proxy struct {
	// Resolve and Dial reach the real network. They may be replaced before the first session.
	Resolve func(ctx context.Context, name string) ([]netip.Addr, error)
	Dial    func(ctx context.Context, address netip.AddrPort) (net.Conn, error)

	config      config.Egress
	upstream    func(*url.URL) (*url.URL, error)
	credentials []*credential
	secrets     []string
	// logins hides those of upstream proxies. It is nil without any.
	logins *masker
	// extraCA is the certificates of egress.ca, as PEM.
	extraCA []byte
	roots   func() *x509.CertPool
}

// New reads the secrets and certificates that the config names. getenv is the worker's environment.
func New(c config.Egress, getenv func(string) string) (*Proxy, error) {
	p := &Proxy{
		config: c,
		Resolve: func(ctx context.Context, name string) ([]netip.Addr, error) {
			return net.DefaultResolver.LookupNetIP(ctx, "ip", name)
		},
		Dial: func(ctx context.Context, address netip.AddrPort) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", address.String())
		},
	}
	either := func(name string) string { return cmp.Or(getenv(name), getenv(strings.ToLower(name))) }
	upstream := httpproxy.Config{
		HTTPProxy: cmp.Or(c.Proxy, either("HTTP_PROXY"), either("ALL_PROXY")), HTTPSProxy: cmp.Or(c.Proxy, either("HTTPS_PROXY"), either("ALL_PROXY")),
		NoProxy: cmp.Or(strings.Join(c.NoProxy, ","), either("NO_PROXY")),
	}
	p.upstream = upstream.ProxyFunc()
	p.hideLogins(upstream.HTTPProxy, upstream.HTTPSProxy)
	for _, entry := range c.Credentials {
		credential, err := loadCredential(entry, getenv)
		if err != nil {
			return nil, fmt.Errorf("egress.credentials: %s: %w", entry.Name, err)
		}
		p.credentials, p.secrets = append(p.credentials, credential), append(p.secrets, credential.secret)
	}
	if err := p.loadCA(); err != nil {
		return nil, fmt.Errorf("egress.ca: %w", err)
	}
	return p, nil
}

// hideLogins keeps the passwords of upstream proxies from jobs.
func (p *Proxy) hideLogins(upstreams ...string) {
	var forms []string
	for _, text := range upstreams {
		if !strings.Contains(text, "://") {
			text = "http://" + text
		}
		if parsed, err := url.Parse(text); err == nil && parsed.User != nil {
			password, _ := parsed.User.Password()
			p.secrets = append(p.secrets, password)
			forms = append(forms, output.Encodings(basicToken(parsed.User.Username(), password))...)
			if len(password) >= minSecret {
				forms = append(forms, output.Encodings(password)...)
			}
		}
	}
	if forms != nil {
		p.logins = newMasker(forms)
	}
}

// loadCA keeps only the certificates, since the file goes into sandboxes and may hold a key too.
func (p *Proxy) loadCA() error {
	p.roots = sync.OnceValue(func() *x509.CertPool {
		pool, err := x509.SystemCertPool()
		if err != nil {
			pool = x509.NewCertPool()
		}
		pool.AppendCertsFromPEM(p.extraCA)
		return pool
	})
	if p.config.CA == "" {
		return nil
	}
	data, err := os.ReadFile(p.config.CA)
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if _, err := x509.ParseCertificate(block.Bytes); err == nil {
			p.extraCA = append(p.extraCA, certificatePEM(block.Bytes)...)
		}
	}
	if err == nil && p.extraCA == nil {
		return fmt.Errorf("%s holds no PEM certificate", p.config.CA)
	}
	return err
}

// Secrets returns the values that output must not show.
func (p *Proxy) Secrets() []string { return slices.Clone(p.secrets) }

// expand puts hosts in the place of presets. A registry that the config names by its address
// needs no rule to name that address again.
func (p *Proxy) expand(g Grant) (hosts, addresses hostlist.List) {
	addresses = hostlist.Of(g.Addresses...)
	for _, host := range g.Hosts {
		preset, ok := strings.CutPrefix(host, hostlist.PresetPrefix)
		if !ok {
			hosts = append(hosts, hostlist.Of(host)...)
			continue
		}
		configured := hostlist.Of(p.config.Presets[preset]...)
		if registry, err := url.Parse(p.config.Registries.Of(preset)); err == nil {
			configured = append(configured, hostlist.Of(strings.ToLower(registry.Host))...)
		}
		hosts, addresses = slices.Concat(hosts, configured, hostlist.Of(hostlist.Preset(preset)...)), append(addresses, onlyAddresses(configured)...)
		if g.Project != nil {
			hosts = append(hosts, hostlist.Of(g.Project(preset)...)...)
		}
	}
	return hosts, onlyAddresses(addresses)
}

func onlyAddresses(list hostlist.List) hostlist.List {
	return slices.DeleteFunc(slices.Clone(list), func(e hostlist.Entry) bool { return e.Name != "" })
}
