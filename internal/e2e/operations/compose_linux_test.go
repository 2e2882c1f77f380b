package operations

import (
	"crypto/sha256"
	"encoding/json/v2"
	"encoding/xml"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/stacktest"
	"github.com/sluice/sluice/internal/testenv"
)

func read(t *testing.T, path ...string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(path...))
	stacktest.Must(t, err)
	return string(text)
}

func TestComposeFile(t *testing.T) {
	t.Parallel()
	testenv.Need(t, "docker-compose")
	root := stacktest.Root(t)
	var project struct {
		Services map[string]struct {
			Ports       []struct{ HostIP string }
			Volumes     []struct{ Type, Source, Target string }
			Healthcheck struct{ Test []string }
		}
	}
	resolved := stacktest.Succeed(t, exec.Command("docker-compose", "--file", filepath.Join(root, "compose.yaml"), "config", "--format", "json"))
	stacktest.Must(t, json.Unmarshal([]byte(resolved), &project, json.MatchCaseInsensitiveNames(true)))
	scraped, configs := readDoc(t, "deploy/prometheus/prometheus.yml"), 0
	for name, service := range project.Services {
		probe := strings.Join(service.Healthcheck.Test, " ")
		if probe == "" && name != "setup" {
			t.Errorf("%s has no health check", name)
		}
		for _, port := range service.Ports {
			if port.HostIP != "127.0.0.1" {
				t.Errorf("%s publishes a port on %q", name, port.HostIP)
			}
		}
		for _, volume := range service.Volumes {
			if _, err := os.Stat(volume.Source); err != nil && strings.HasPrefix(volume.Source, root) {
				t.Errorf("%s: %v", name, err)
			}
			if volume.Target != "/etc/sluice/sluice.yaml" {
				continue
			}
			c, err := config.Load(volume.Source, nil)
			stacktest.Must(t, err)
			address := map[bool]string{true: c.HTTP.Listen, false: c.HTTP.Worker}[name == "dispatcher"]
			if port := strings.TrimPrefix(address, "0.0.0.0"); !strings.Contains(scraped, name+port) || !strings.Contains(probe, port+"/readyz") {
				t.Errorf("%s listens on %s, where it is not both scraped and probed", name, address)
			}
			configs++
		}
	}
	if configs != 3 {
		t.Errorf("%d services have a Sluice config", configs)
	}
}

func TestSetupMakesSecretsOnce(t *testing.T) {
	t.Parallel()
	state, secrets := t.TempDir(), t.TempDir()
	setUp := func() string {
		cmd := exec.Command("bash", filepath.Join(stacktest.Root(t), "deploy/compose/setup.sh"), secrets)
		cmd.Env = []string{"SLUICE_STATE=" + state, "PATH=" + filepath.Dir(stacktest.Program(t, "sluice")) + ":" + os.Getenv("PATH")}
		if printed := stacktest.Succeed(t, cmd); printed != "" {
			t.Errorf("it prints %q", printed)
		}
		return stacktest.Succeed(t, exec.Command("grep", "-r", "", secrets))
	}
	if first, second := setUp(), setUp(); first != second {
		t.Errorf("a second run changed\n%s\nto\n%s", first, second)
	}

	var users struct {
		Writer string `xml:"users>sluice>password_sha256_hex"`
		Reader string `xml:"users>grafana>password_sha256_hex"`
	}
	stacktest.Must(t, xml.Unmarshal([]byte(read(t, secrets, "clickhouse/sluice.xml")), &users))
	for hash, password := range map[string]string{users.Writer: read(t, state, "passwords/clickhouse"), users.Reader: read(t, secrets, "grafana/clickhouse-password")} {
		if len(password) < 32 || hash != fmt.Sprintf("%x", sha256.Sum256([]byte(password))) || users.Writer == users.Reader {
			t.Errorf("ClickHouse has the hash %s for the password %q", hash, password)
		}
	}

	etc := t.TempDir()
	stacktest.Must(t, os.Symlink(filepath.Join(secrets, "nats"), filepath.Join(etc, "secrets")))
	stacktest.Must(t, os.WriteFile(filepath.Join(etc, "nats.conf"), []byte(readDoc(t, "deploy/compose/nats.conf")), 0o600))
	options, err := server.ProcessConfigFile(filepath.Join(etc, "nats.conf"))
	stacktest.Must(t, err)
	if !options.JetStream || !options.SyncAlways || len(options.Users) != 4 {
		t.Errorf("NATS would have JetStream: %v, fsync: %v, and %d users", options.JetStream, options.SyncAlways, len(options.Users))
	}
}

func TestTheImageGetsEverySourceThatItBuilds(t *testing.T) {
	t.Parallel()
	list := exec.Command("go", "list", "-deps", "-f", "{{with .Module}}{{if .Main}}{{$.Dir}}{{end}}{{end}}", "./cmd/...")
	list.Dir = stacktest.Root(t)
	kept := readDoc(t, ".dockerignore")
	for dir := range strings.Lines(stacktest.Succeed(t, list)) {
		top, _, _ := strings.Cut(strings.TrimPrefix(strings.TrimSpace(dir), list.Dir+"/"), "/")
		if !strings.Contains(kept, "!"+top+"\n") {
			t.Errorf(".dockerignore leaves out %s", dir)
		}
	}
}
