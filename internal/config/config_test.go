package config

import (
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/yamlfile"
	"github.com/sluice/sluice/wire"
)

// load reads text as conf/c.yaml below a fresh current folder.
func load(t *testing.T, text string, environ ...string) (*Config, error) {
	t.Helper()
	t.Chdir(t.TempDir())
	if err := os.Mkdir("conf", 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile("conf/c.yaml", []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return Load("", append(environ, "HOME=/home/u", "SLUICE_CONFIG=conf/c.yaml"))
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestStateFolder(t *testing.T) {
	for variable, want := range map[string]string{
		"SLUICE_STATE=": "/home/u/.local/state/sluice", "XDG_STATE_HOME=/x": "/x/sluice",
		"XDG_STATE_HOME=relative": "/home/u/.local/state/sluice", "SLUICE_STATE=/s/": "/s",
	} {
		c, err := Load("", []string{"HOME=/home/u", variable})
		if err != nil {
			t.Fatal(err)
		}
		equal(t, c.State, want)
	}
}

func TestVariablesOverrideTheFile(t *testing.T) {
	c, err := load(t, "policy: p.yaml\nstate: s\nsecrets: {files: [~/k]}\nlog: {level: DEBUG, format: Text}\nworker: {slots: 2, warm: 0}",
		"SLUICE_WORKER_SLOTS=9", "SLUICE_STATE=here", "SLUICE_NATS_SYNC=false", "SLUICE_WORKER_TIERS=LOW, host",
		"SLUICE_DISPATCHER_QUEUE_TIMEOUT=5m", "SLUICE_NATS_URL=a:4222, tls://b")
	if err != nil {
		t.Fatal(err)
	}
	current, _ := os.Getwd()
	equal(t, c.Path, filepath.Join(current, "conf/c.yaml"))
	equal(t, c.Policy, filepath.Join(current, "conf/p.yaml"))
	equal(t, c.State, filepath.Join(current, "here"))
	equal(t, c.Secrets.Files, []string{"/home/u/k"})
	equal(t, c.Log, Log{slog.LevelDebug, "text"})
	equal(t, c.NATS, NATS{URL: "a:4222, tls://b", Replicas: 1})
	equal(t, []int{c.Worker.Slots, c.Worker.Warm}, []int{9, 0})
	equal(t, c.Worker.Tiers, []wire.Tier{wire.TierLow, wire.TierHost})
	equal(t, c.Dispatcher.QueueTimeout.Std(), 5*time.Minute)
}

func TestProfiles(t *testing.T) {
	c, err := load(t, "profiles:\n  default: {memory: 4g, read_only: [/opt]}\n  free: {memory: 0, cpu: 2}\n  same:\n",
		"SLUICE_PROFILES_STRICT_TASKS=32")
	if err != nil {
		t.Fatal(err)
	}
	const gib = 1 << 30
	for name, want := range map[string]struct {
		profile sandbox.Profile
		named   []sandbox.Limit
	}{
		"":       {sandbox.Profile{Name: "default", Memory: 4 * gib, Tasks: 512, Tmp: gib, Writes: 10 * gib, ReadOnly: []string{"/opt"}}, []sandbox.Limit{"memory"}},
		"same":   {sandbox.Profile{Name: "same", Memory: 4 * gib, Tasks: 512, Tmp: gib, Writes: 10 * gib, ReadOnly: []string{"/opt"}}, []sandbox.Limit{"memory"}},
		"free":   {sandbox.Profile{Name: "free", CPU: 2, Tasks: 512, Tmp: gib, Writes: 10 * gib, ReadOnly: []string{"/opt"}}, []sandbox.Limit{"cpu"}},
		"strict": {sandbox.Profile{Name: "strict", Memory: gib / 2, CPU: 1, Tasks: 32, Tmp: 64 << 20, Writes: 10 * gib}, []sandbox.Limit{"tasks"}},
	} {
		got, _ := c.Profile(name)
		equal(t, got.Sandbox(), want.profile)
		equal(t, got.Named, want.named)
		equal(t, got.Cache, 5*yamlfile.GiB)
	}
	if _, ok := c.Profile("other"); ok {
		t.Error("found a profile that does not exist")
	}
}

func TestErrorsNameTheLineOrVariable(t *testing.T) {
	for _, c := range []struct{ text, variable, want string }{
		{"worker:\n  slot: 1", "", `conf/c.yaml:2: worker: unknown key "slot"; did you mean "slots"?`},
		{"worker:\n  slots: 0", "", "conf/c.yaml:2: worker.slots: must be at least 1"},
		{"worker:\n  slots: 1", "SLUICE_WORKER_SLOTS=0", "SLUICE_WORKER_SLOTS: must be at least 1"},
		{"", "SLUICE_WORKER_SLOTS=many", "SLUICE_WORKER_SLOTS: expected a whole number"},
		{"", "SLUICE_WORKER_POOLS=a,b.c", "SLUICE_WORKER_POOLS: expected a name"},
		{"", "SLUICE_WORKER_WORKSPACES=/srv", "SLUICE_WORKER_WORKSPACES: "},
		{"log: {level: loud}", "", "conf/c.yaml:1: log.level: expected debug, info, warn or error"},
		{"worker: {workspaces: [{name: a, path: x, agents: ['*', 'a*']}]}", "", "conf/c.yaml:1: worker.workspaces.0.agents.1: expected a name"},
		{"listen: 4222", "", "conf/c.yaml:1: listen: expected HOST:PORT"},
		{"nats: {url: 'http://u:hunter2@h'}", "", "conf/c.yaml:1: nats.url: expected a URL"},
		{"nats: {cert: c}", "", "conf/c.yaml:1: nats.cert: needs nats.key"},
		{"worker:\n  tiers:\n  - low\n  - hihg", "", `conf/c.yaml:4: worker.tiers.1: unknown value "hihg"; did you mean "high"?`},
		{"worker:\n  workspaces:\n  - name: a", "", "conf/c.yaml:3: worker.workspaces.0.path: a path is required"},
		{"worker:\n  workspaces:\n  - {name: a, path: x}\n  - {name: b, path: ./x}", "", "conf/c.yaml:4: worker.workspaces.1.path: another workspace"},
		{"output: {result_limit: 1MiB}", "", "conf/c.yaml:1: output.result_limit: must be at most 64KiB"},
		{"profiles: {a: {memory: 512}}", "", "conf/c.yaml:1: profiles.a.memory: must be at least 1MiB, found 512B"},
		{"secrets: {env: [KEY=hunter2]}", "", "conf/c.yaml:1: secrets.env.0: expected only a variable's name"},
		{"state: $HOME/s", "", "conf/c.yaml:1: state: variables are not expanded"},
	} {
		_, err := load(t, c.text, c.variable)
		if err == nil || !strings.HasPrefix(err.Error(), c.want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q %s: got %v, want %s", c.text, c.variable, err, c.want)
		}
	}
	if _, err := Load("missing.yaml", nil); err == nil {
		t.Error("a missing file was accepted")
	}
}

func TestWorkerName(t *testing.T) {
	equal(t, workerName("büro.example.com"), "b-ro-example-com")
	equal(t, workerName(strings.Repeat("a", 100)), strings.Repeat("a", 64))
	equal(t, workerName(""), "worker")
}

func TestExample(t *testing.T) {
	c, err := Load("../../deploy/sluice.example.yaml", nil)
	if err != nil {
		t.Fatal(err)
	}
	equal(t, c.Worker.Workspaces, []Workspace{{"shop", "/srv/shop", []string{"coder", "reviewer"}}})
}

func TestEveryKeyIsDocumented(t *testing.T) {
	page, err := os.ReadFile("../../docs/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	var check func(value reflect.Value, prefix string)
	check = func(value reflect.Value, prefix string) {
		for key, field := range yamlfile.Fields(value) {
			if field.Kind() == reflect.Struct {
				check(field, prefix+key+".")
			} else if !slices.Contains(strings.Split(string(page), "`"), prefix+key) {
				t.Errorf("%s is missing", prefix+key)
			}
		}
	}
	for _, value := range []any{Config{}, Profile{}, Workspace{}} {
		check(reflect.ValueOf(value), "")
	}
}
