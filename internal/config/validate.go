package config

import (
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/spell"
	"github.com/sluice/sluice/internal/yamlfile"
	"github.com/sluice/sluice/wire"
)

// maxReplicas is JetStream's own limit.
const maxReplicas = 5

func (l *loader) validate() {
	c := l.config
	_, port, _ := net.SplitHostPort(c.Listen)
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		l.fail("listen", "expected HOST:PORT, such as 127.0.0.1:4222, found %q", c.Listen)
	}
	choose(l, "log.format", &c.Log.Format, "json", "text")
	l.validateNATS(c.NATS)
	l.validateHTTP(&c.HTTP)
	l.validateTracing(&c.Tracing)
	l.completeAudit()
	l.validateDispatcher(c.Dispatcher)
	l.validateSessions(c.Sessions)
	l.validateWorker(c.Worker)
	l.settleEgress()
	l.settleHost()
	l.settleChat()
	l.validateDocker(c.Docker)
	atLeast(l, "output.live_limit", c.Output.LiveLimit, yamlfile.KiB)
	atLeast(l, "output.result_limit", c.Output.ResultLimit, yamlfile.KiB)
	atMost(l, "output.result_limit", c.Output.ResultLimit, MaxResultLimit)
	atLeast(l, "undo.max_age", c.Undo.MaxAge, yamlfile.Duration(time.Second))
	atLeast(l, "undo.max_size", c.Undo.MaxSize, yamlfile.KiB)
	for i, name := range c.Secrets.Env {
		if name == "" || strings.ContainsAny(name, "=$ ") {
			l.fail(fmt.Sprintf("secrets.env.%d", i), "expected only a variable's name, such as API_KEY")
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.Profiles)) {
		l.validateProfile(name, c.Profiles[name])
	}
}

func (l *loader) validateNATS(n NATS) {
	if n.URL != "" {
		for server := range strings.SplitSeq(n.URL, ",") {
			if !strings.Contains(server, "://") {
				server = "nats://" + strings.TrimSpace(server)
			}
			l.validateURL("nats.url", server, "nats", "tls", "ws", "wss")
		}
	}
	if n.Cert != "" && n.Key == "" {
		l.fail("nats.cert", "needs nats.key as well")
	}
	if n.Key != "" && n.Cert == "" {
		l.fail("nats.key", "needs nats.cert as well")
	}
	atLeast(l, "nats.replicas", n.Replicas, 1)
	atMost(l, "nats.replicas", n.Replicas, maxReplicas)
}

func (l *loader) validateDispatcher(d Dispatcher) {
	atLeast(l, "dispatcher.queue_timeout", d.QueueTimeout, yamlfile.Duration(time.Millisecond))
	atLeast(l, "dispatcher.approval_timeout", d.ApprovalTimeout, yamlfile.Duration(time.Millisecond))
	atLeast(l, "dispatcher.backlog", d.Backlog, 1)
	if d.Webhook.URL != "" {
		l.validateURL("dispatcher.webhook.url", d.Webhook.URL, "https", "http")
	} else if d.Webhook.SecretFile != "" {
		l.fail("dispatcher.webhook.secret_file", "needs dispatcher.webhook.url as well")
	}
}

func (l *loader) validateWorker(w Worker) {
	l.validateName("worker.name", w.Name)
	for i, pool := range w.Pools {
		l.validateName(fmt.Sprintf("worker.pools.%d", i), pool)
	}
	atLeast(l, "worker.slots", w.Slots, 1)
	atLeast(l, "worker.warm", w.Warm, 0)
	if len(w.Tiers) == 0 {
		l.fail("worker.tiers", "a worker needs at least one tier")
	}
	for i := range w.Tiers {
		key := fmt.Sprintf("worker.tiers.%d", i)
		choose(l, key, &w.Tiers[i], "low", "medium", "high", "host")
		if slices.Index(w.Tiers, w.Tiers[i]) < i {
			l.fail(key, "%q is listed twice", w.Tiers[i])
		}
	}
	names, paths := map[string]bool{}, map[string]bool{}
	for i, workspace := range w.Workspaces {
		key := fmt.Sprintf("worker.workspaces.%d", i)
		l.validateName(key+".name", workspace.Name)
		if names[workspace.Name] {
			l.fail(key+".name", "another workspace is called %q", workspace.Name)
		}
		if paths[workspace.Path] {
			l.fail(key+".path", "another workspace has the folder %q", workspace.Path)
		}
		names[workspace.Name], paths[workspace.Path] = true, true
		for j, agent := range workspace.Agents {
			if agent != "*" {
				l.validateName(fmt.Sprintf("%s.agents.%d", key, j), agent)
			}
		}
	}
}

func (l *loader) validateProfile(name string, p Profile) {
	key := "profiles." + name
	l.validateName(key, name)
	atLeast(l, key+".tasks", p.Tasks, 0)
	// The kernel's smallest CPU quota is 1 ms in 100.
	if p.CPU != 0 {
		atLeast(l, key+".cpu", p.CPU, 0.01)
	}
	for i, folder := range p.Scratch {
		if !fs.ValidPath(folder) || folder == "." {
			l.fail(fmt.Sprintf("%s.scratch.%d", key, i), "expected a folder below a project's top, such as .cache, found %q", folder)
		}
	}
	// "memory: 512" means bytes, which is never what was meant.
	if p.Memory != 0 {
		atLeast(l, key+".memory", p.Memory, yamlfile.MiB)
	}
	for field, size := range map[string]yamlfile.Size{"tmp": p.Tmp, "writes": p.Writes, "cache": p.Cache} {
		if size != 0 {
			atLeast(l, key+"."+field, size, 4*yamlfile.KiB)
		}
	}
}

func (l *loader) validateName(key, name string) {
	if !wire.ValidName(name) {
		l.fail(key, "expected a name of 1 to %d letters, digits, _ or -, found %q", wire.MaxNameLength, name)
	}
}

// validateURL never repeats the URL, which may hold a password.
func (l *loader) validateURL(key, text string, schemes ...string) {
	if parsed, err := url.Parse(strings.TrimSpace(text)); err != nil || parsed.Host == "" || !slices.Contains(schemes, parsed.Scheme) {
		l.fail(key, "expected a URL with a host that starts with %s://", strings.Join(schemes, ":// or "))
	}
}

// choose puts value in lower case, where it must be one of choices.
func choose[T ~string](l *loader, key string, value *T, choices ...string) {
	lower := strings.ToLower(string(*value))
	if !slices.Contains(choices, lower) {
		l.fail(key, "unknown value %q; %s", *value, spell.Hint(lower, choices))
	}
	*value = T(lower)
}

func atLeast[T cmp.Ordered](l *loader, key string, value, least T) {
	if value < least {
		l.fail(key, "must be at least %v, found %v", least, value)
	}
}

func atMost[T cmp.Ordered](l *loader, key string, value, most T) {
	if value > most {
		l.fail(key, "must be at most %v, found %v", most, value)
	}
}
