package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/egress/hostlist"
	"github.com/sluice/sluice/internal/yamlfile"
)

// Host sets up the host tier, on a worker whose tiers list it, as docs/host-tier.md describes.
// Services needs no such tier.
type Host struct {
	// User is empty for nobody or, where the worker is not root, for the worker's own.
	User        string
	Groups      []string
	Path        []string
	OutputLimit yamlfile.Size `yaml:"output_limit"`
	Actions     []Action
	Services    []Service
}

// Service is a TCP server that a job can be given on its sandbox's loopback.
type Service struct {
	Name string
	// Address is the host:port that the worker dials, and Port where the job finds it.
	Address string
	Port    int
}

// ProxyPort is where a job with network finds the proxy. It lies above the ports that Linux hands out.
const ProxyPort = "61080"

// Action is a privileged command that agents may ask for.
type Action struct {
	// Command is the words of the request, with one space between them.
	Command string
	// Run is what runs, if that is not Command itself.
	Run []string
}

// settleHost fills in and checks the section.
func (l *loader) settleHost() {
	h := &l.config.Host
	h.OutputLimit = cmp.Or(h.OutputLimit, 4*yamlfile.MiB)
	atLeast(l, "host.output_limit", h.OutputLimit, yamlfile.KiB)
	atMost(l, "host.output_limit", h.OutputLimit, 64*yamlfile.MiB)
	if h.Path == nil {
		h.Path = []string{"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"}
	}
	for i, dir := range h.Path {
		if !strings.HasPrefix(dir, "/") || strings.Contains(dir, ":") {
			l.fail(fmt.Sprintf("host.path.%d", i), "expected one absolute folder, found %q", dir)
		}
	}
	seen := map[string]bool{}
	for i := range h.Actions {
		key, action := fmt.Sprintf("host.actions.%d", i), &h.Actions[i]
		action.Command = strings.Join(strings.Fields(action.Command), " ")
		switch {
		case action.Command == "" || strings.ContainsAny(action.Command, "'\"\\$`*?;&|<>"):
			l.fail(key+".command", "expected plain words with no quotes, patterns or operators, such as systemctl restart nginx")
		case seen[action.Command]:
			l.fail(key+".command", "%q is listed twice", action.Command)
		case len(action.Run) == 0:
			action.Run = strings.Fields(action.Command)
		}
		seen[action.Command] = true
	}
	l.settleServices(h.Services)
}

func (l *loader) settleServices(services []Service) {
	for i := range services {
		key, service := fmt.Sprintf("host.services.%d", i), &services[i]
		address, err := hostlist.Parse(service.Address)
		service.Port = cmp.Or(service.Port, int(address.Port))
		switch _, valid := hostlist.Service(hostlist.ServicePrefix + service.Name); {
		case !valid:
			l.fail(key+".name", "expected a lower-case letter, then more of those, digits, _ or -, found %q", service.Name)
		case err != nil || address.Port == 0 || strings.HasPrefix(address.Name, "*"):
			l.fail(key+".address", "expected a host and port, such as 127.0.0.1:5432, found %q", service.Address)
		case service.Port < 1024 || service.Port > 65535 || fmt.Sprint(service.Port) == ProxyPort:
			l.fail(key+".port", "a job finds a service on a port from 1024 to 65535 other than %s; set port to one", ProxyPort)
		case slices.ContainsFunc(services[:i], func(other Service) bool { return other.Name == service.Name || other.Port == service.Port }):
			l.fail(key+".name", "another service has the name %s, or the port %d", service.Name, service.Port)
		}
	}
}
