package config

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/sluice/sluice/internal/yamlfile"
)

// Host sets up the host tier, on a worker whose tiers list it. docs/host-tier.md describes it.
type Host struct {
	// User is empty for nobody or, where the worker is not root, for the worker's own.
	User        string
	Groups      []string
	Path        []string
	OutputLimit yamlfile.Size `yaml:"output_limit"`
	Actions     []Action
}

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
}
