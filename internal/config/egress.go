package config

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/egress/hostlist"
	"github.com/sluice/sluice/wire"
)

// Egress sets up the proxy through which jobs reach other hosts. docs/network.md describes it.
type Egress struct {
	Disabled bool
	// Proxy is an upstream proxy's URL.
	Proxy   string
	NoProxy []string `yaml:"no_proxy"`
	CA      string
	// Resolve gives names a fixed address.
	Resolve     map[string]string
	Registries  Registries
	Presets     map[string][]string
	Env         map[string]string
	Credentials []Credential
	SSHAgent    string `yaml:"ssh_agent"`
	KnownHosts  string `yaml:"known_hosts"`
}

// Registries holds the URLs that package managers use in place of the public ones.
type Registries struct{ NPM, PyPI, Go string }

// Of returns the registry of a preset, or "".
func (r Registries) Of(preset string) string {
	return map[string]string{hostlist.PresetNPM: r.NPM, hostlist.PresetPyPI: r.PyPI, hostlist.PresetGo: r.Go}[preset]
}

// Credential is a secret that the proxy adds to requests for its hosts.
type Credential struct {
	Name       string
	Hosts      []string
	SecretEnv  string `yaml:"secret_env"`
	SecretFile string `yaml:"secret_file"`
	// With User, the secret is a password; with Header, that header's value; else a bearer token.
	User, Header string
	// Env names the variables that hold a placeholder in the sandbox.
	Env []string
	// Agents is nil for all.
	Agents []string
}

// SecretFiles lists the files that no sandbox may see on account of egress.
func (c *Config) SecretFiles() (files []string) {
	for _, credential := range c.Egress.Credentials {
		files = append(files, credential.SecretFile)
	}
	if strings.Contains(c.Egress.Proxy, "@") {
		files = append(files, c.Path)
	}
	return files
}

// settleEgress fills in, resolves and checks the section.
func (l *loader) settleEgress() {
	e := &l.config.Egress
	for key, path := range map[string]*string{"ca": &e.CA, "ssh_agent": &e.SSHAgent, "known_hosts": &e.KnownHosts} {
		if *path != "" {
			l.resolvePath("egress."+key, path)
		}
	}
	e.SSHAgent = cmp.Or(e.SSHAgent, l.env["SSH_AUTH_SOCK"])
	if home := l.env["HOME"]; home != "" {
		e.KnownHosts = cmp.Or(e.KnownHosts, filepath.Join(home, ".ssh", "known_hosts"))
	}
	if e.Proxy != "" {
		l.validateURL("egress.proxy", e.Proxy, "http", "https", "socks5", "socks5h")
	}
	for _, preset := range hostlist.PresetNames() {
		if registry := e.Registries.Of(preset); registry != "" {
			l.validateURL("egress.registries."+preset, registry, "https", "http")
			if parsed, err := url.Parse(registry); err == nil && parsed.User != nil {
				l.fail("egress.registries."+preset, "jobs see this URL, so put its password under egress.credentials")
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(e.Resolve)) {
		if _, ok := hostlist.Address(e.Resolve[name]); !ok || !hostlist.ValidName(name) {
			l.fail("egress.resolve", "expected a host name in lower case and its IP address, found %q and %q", name, e.Resolve[name])
		}
	}
	for _, preset := range slices.Sorted(maps.Keys(e.Presets)) {
		key := "egress.presets." + preset
		if choose(l, key, new(preset), hostlist.PresetNames()...); preset != strings.ToLower(preset) {
			l.fail(key, "write the preset's name in lower case")
		}
		l.validateHosts(key, e.Presets[preset])
	}
	for _, name := range slices.Sorted(maps.Keys(e.Env)) {
		l.validateVariable("egress.env", name)
	}
	for i := range e.Credentials {
		l.settleCredential(fmt.Sprintf("egress.credentials.%d", i), &e.Credentials[i])
	}
}

func (l *loader) settleCredential(key string, c *Credential) {
	l.validateName(key+".name", c.Name)
	l.validateHosts(key+".hosts", c.Hosts)
	switch {
	case len(c.Hosts) == 0 || hostlist.Of(c.Hosts...).Has("*", 0):
		l.fail(key+".hosts", "name the hosts that the credential belongs to")
	case (c.SecretEnv == "") == (c.SecretFile == ""):
		l.fail(key, "give either secret_env or secret_file")
	case c.User != "" && c.Header != "":
		l.fail(key, "give user or header, not both")
	case c.Header != "" && !wire.ValidName(c.Header):
		l.fail(key+".header", "expected only a header's name, such as X-Api-Key")
	case c.SecretFile != "":
		l.resolvePath(key+".secret_file", &c.SecretFile)
	default:
		l.validateVariable(key+".secret_env", c.SecretEnv)
	}
	for _, name := range c.Env {
		l.validateVariable(key+".env", name)
	}
	for _, agent := range c.Agents {
		l.validateName(key+".agents", agent)
	}
}

func (l *loader) validateHosts(key string, hosts []string) {
	for i, host := range hosts {
		if _, err := hostlist.Parse(host); err != nil {
			l.fail(fmt.Sprintf("%s.%d", key, i), "%w", err)
		}
	}
}

func (l *loader) validateVariable(key, name string) {
	if !wire.ValidName(name) {
		l.fail(key, "expected only a variable's name, such as API_KEY")
	}
}
