package operations

import (
	"encoding/json/v2"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/audit/clickhousetest"
	"github.com/sluice/sluice/internal/keyring"
	"github.com/sluice/sluice/internal/ops"
	"github.com/sluice/sluice/internal/registry"
	"github.com/sluice/sluice/internal/stacktest"
	"github.com/sluice/sluice/internal/testenv"
	"github.com/sluice/sluice/wire"
)

func get(t *testing.T, url string) (status int, text string) {
	t.Helper()
	response, err := http.Get(url)
	stacktest.Must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	stacktest.Must(t, err)
	return response.StatusCode, string(body)
}

func awaitAnswer(t *testing.T, url string, status int, text string) {
	t.Helper()
	stacktest.Eventually(t, fmt.Sprintf("%s answers %d with %q", url, status, text), func() bool {
		gotStatus, gotText := get(t, url)
		return gotStatus == status && strings.Contains(gotText, text)
	})
}

// sample returns the value of one series, or -1 if there is none.
func sample(t *testing.T, base, series string) float64 {
	t.Helper()
	_, text := get(t, base+"/metrics")
	_, rest, found := strings.Cut(text, "\n"+series+" ")
	if !found {
		return -1
	}
	value, err := strconv.ParseFloat(rest[:strings.IndexByte(rest, '\n')], 64)
	stacktest.Must(t, err)
	return value
}

// served returns the HTTP address that a process has printed.
func served(p *stacktest.Process) string {
	return regexp.MustCompile(`http://127\.0\.0\.1:\d+`).FindString(p.Output())
}

// join starts a dispatcher or a worker of its own on the stack's NATS.
func join(t *testing.T, s *stacktest.Stack, service string, args ...string) *stacktest.Process {
	t.Helper()
	args = append(args, "--nats", s.Conn(keyring.Agents, keyring.DefaultAgent).ConnectedUrl())
	return stacktest.Launch(t, s.Exec(stacktest.Program(t, service), args...), service+" ready")
}

func readDoc(t *testing.T, path string) string {
	t.Helper()
	return read(t, stacktest.Root(t), path)
}

func TestMetricsFollowJobs(t *testing.T) {
	t.Parallel()
	testenv.Need(t, "promtool")
	s := stacktest.Start(t, stacktest.Options{Config: "worker: {slots: 3}\nprofiles: {small: {writes: 64KiB}}"})
	base := served(s.Process)
	_, before := get(t, base+"/metrics")
	s.Run("echo ghp_" + strings.Repeat("aB3dE6gH9", 4))
	s.Run("touch made")
	s.Do(wire.Intent{Command: "sudo true"})
	s.Do(wire.Intent{Command: "sleep 60", Timeout: 0.01})
	s.Do(wire.Intent{Command: "head -c 1000000 /dev/zero > big", Profile: "small"})
	s.Do(wire.Intent{Command: "true", WorkingDir: "absent"})
	s.Do(wire.Intent{Command: "true", Profile: "named-by-the-agent"})
	for _, id := range []string{"rejected", "waits"} {
		s.AwaitStatus(s.Submit(wire.Intent{ID: id, Command: "true", RiskLevel: wire.RiskHigh}).ID(), wire.StatusAwaitingApproval)
	}
	s.Call(ops.Reject, ops.Ruling{Agent: "default", ID: "rejected"})
	s.AwaitStatus(s.Submit(wire.Intent{Command: "touch first; sleep 600", Timeout: 600}).ID(), wire.StatusRunning)
	s.Submit(wire.Intent{Command: "touch second"}) // waits for its turn
	s.Call(ops.Pause, registry.Pause{Agent: "default"})
	s.Submit(wire.Intent{Command: "true"})

	for series, want := range map[string]float64{
		`sluice_jobs_total{status="completed",tier="low"}`:    1,
		`sluice_jobs_total{status="completed",tier="medium"}`: 1,
		`sluice_jobs_total{status="rejected",tier="high"}`:    1,
		`sluice_decisions_total{decision="allow"}`:            9,
		`sluice_decisions_total{decision="approve"}`:          2,
		`sluice_decisions_total{decision="deny"}`:             1,
		`sluice_limit_kills_total{limit="time"}`:              1,
		`sluice_limit_kills_total{limit="writes"}`:            1,
		`sluice_sandbox_failures_total{stage="run"}`:          0,
		`sluice_queue_seconds_count{tier="medium"}`:           3,
		`sluice_run_seconds_bucket{tier="low",le="3600"}`:     3,
		`sluice_run_seconds_bucket{tier="low",le="+Inf"}`:     3,
		`sluice_queue_depth{tier="medium"}`:                   1,
		`sluice_queue_depth{tier="low"}`:                      1,
		`sluice_queue_oldest_seconds{tier="low"}`:             0,
		`sluice_tier_workers{tier="low"}`:                     1,
		`sluice_tier_workers{tier="host"}`:                    0,
		`sluice_worker_slots{worker="worker-1"}`:              3,
		`sluice_worker_slots_busy{worker="worker-1"}`:         1,
		`sluice_worker_waiting_jobs{worker="worker-1"}`:       2,

		"sluice_decision_seconds_count": 12, "sluice_approval_wait_seconds_count": 1, "sluice_approvals_waiting": 1,
		"sluice_redactions_total": 1, "sluice_pauses": 1, "sluice_fleet_visible": 1,
	} {
		stacktest.Eventually(t, fmt.Sprintf("%s, now %v, is %v", series, sample(t, base, series), want), func() bool { return sample(t, base, series) == want })
	}
	s.Call(ops.Resume, registry.Pause{Agent: "default"})
	for _, series := range []string{
		`sluice_queue_oldest_seconds{tier="medium"}`, "sluice_approvals_oldest_seconds", `sluice_run_seconds_sum{tier="low"}`,
		`sluice_worker_warm_sandboxes{worker="worker-1"}`, `sluice_worker_heartbeat_age_seconds{worker="worker-1"}`, "sluice_ledger_bytes",
	} {
		stacktest.Eventually(t, series+" is above 0", func() bool { return sample(t, base, series) > 0 })
	}

	_, after := get(t, base+"/metrics")
	if a, b := strings.Count(before, "\n"), strings.Count(after, "\n"); a != b {
		t.Errorf("jobs have taken the metrics from %d lines to %d", a, b)
	}
	lint := exec.Command("promtool", "check", "metrics")
	lint.Stdin = strings.NewReader(after)
	stacktest.Succeed(t, lint)
	manual := readDoc(t, "docs/monitoring.md")
	for _, name := range regexp.MustCompile(`# TYPE (\w+)`).FindAllStringSubmatch(after, -1) {
		if !strings.Contains(manual, "`"+name[1]+"`") {
			t.Errorf("docs/monitoring.md does not list %s", name[1])
		}
	}
	// An alert on a misspelt metric passes its own cases, and never fires.
	for _, name := range regexp.MustCompile(`sluice_\w+`).FindAllString(readDoc(t, "deploy/prometheus/alerts.yml"), -1) {
		if !strings.Contains(after, "# TYPE "+name+" ") {
			t.Errorf("an alert needs %s, which is not served", name)
		}
	}
}

func checkASandboxThatCannotBeBuiltIsCounted(t *testing.T, s *stacktest.Stack) {
	s.Bash("rm -rf ../state/worker/cache; touch ../state/worker/cache")
	s.Expect(s.Do(wire.Intent{Command: "true"}), wire.StatusFailed, "")
	if failures := sample(t, served(s.Process), `sluice_sandbox_failures_total{stage="build"}`); failures != 1 {
		t.Errorf("%v failures were counted", failures)
	}
}

func TestHealthOfSeparateServices(t *testing.T) {
	t.Parallel()
	s := stacktest.Start(t, stacktest.Options{Args: []string{"--http", "off"}})
	if out := s.Try("console"); out.Code == 0 || !strings.Contains(out.Stderr, "serves no console") || served(s.Process) != "" {
		t.Errorf("with HTTP off, `sluice console` gave %v", out)
	}
	dispatcher, worker := served(join(t, s, "dispatcher")), join(t, s, "worker", "--name", "second")
	for _, base := range []string{dispatcher, served(worker)} {
		awaitAnswer(t, base+"/readyz", http.StatusOK, "ok")
	}
	awaitAnswer(t, dispatcher+"/jobs", http.StatusUnauthorized, "Log in")
	awaitAnswer(t, served(worker)+"/jobs", http.StatusNotFound, "")

	s.Stop(syscall.SIGTERM)
	for _, base := range []string{dispatcher, served(worker)} {
		awaitAnswer(t, base+"/readyz", http.StatusServiceUnavailable, "not connected to NATS")
		awaitAnswer(t, base+"/healthz", http.StatusOK, "ok")
	}
	if visible, workers := sample(t, dispatcher, "sluice_fleet_visible"), sample(t, dispatcher, `sluice_tier_workers{tier="low"}`); visible != 0 || workers != -1 {
		t.Errorf("a dispatcher without NATS says that the fleet is visible: %v, with workers: %v", visible, workers)
	}
	const outage = 8 * time.Second
	time.Sleep(outage)
	s.Up()
	stacktest.Eventually(t, "the worker is heard again", func() bool {
		time.Sleep(100 * time.Millisecond)
		age := sample(t, dispatcher, `sluice_worker_heartbeat_age_seconds{worker="second"}`)
		if age >= outage.Seconds() {
			t.Fatalf("the outage of NATS counts as %v s of the worker's silence", age)
		}
		return age >= 0
	})
	awaitAnswer(t, dispatcher+"/readyz", http.StatusOK, "ok")
	awaitAnswer(t, served(worker)+"/readyz", http.StatusOK, "ok")

	job, err := s.Client("default").Submit(s.Context(), wire.Intent{Command: "sleep 600", Timeout: 600, Target: "second"})
	stacktest.Must(t, err)
	s.AwaitStatus(job.ID(), wire.StatusRunning)
	worker.Signal(syscall.SIGTERM)
	awaitAnswer(t, served(worker)+"/readyz", http.StatusServiceUnavailable, "draining")
	worker.Stop(syscall.SIGINT)
	stacktest.Eventually(t, "a stopped worker has no heartbeat to miss", func() bool {
		return sample(t, dispatcher, `sluice_worker_heartbeat_age_seconds{worker="second"}`) == -1
	})
}

func TestAlertRules(t *testing.T) {
	t.Parallel()
	testenv.Need(t, "promtool")
	dir := filepath.Join(stacktest.Root(t), "deploy", "prometheus")
	stacktest.Succeed(t, exec.Command("promtool", "check", "config", filepath.Join(dir, "prometheus.yml")))
	stacktest.Succeed(t, exec.Command("promtool", "test", "rules", filepath.Join(dir, "alerts_test.yml")))
	rules, cases, runbook := readDoc(t, "deploy/prometheus/alerts.yml"), readDoc(t, "deploy/prometheus/alerts_test.yml"), readDoc(t, "docs/runbook.md")
	for _, alert := range regexp.MustCompile(`- alert: (\w+)`).FindAllStringSubmatch(rules, -1) {
		link := "docs/runbook.md#" + strings.ToLower(alert[1]) + "\n"
		if !strings.Contains(rules, link) || !strings.Contains(cases, link) || !strings.Contains(runbook, "\n## "+alert[1]+"\n") {
			t.Errorf("%s lacks its link, a case in which it fires, or its entry in the runbook", alert[1])
		}
	}
}

// prometheus is a server's address.
type prometheus string

// startPrometheus scrapes targets, under the alerts as they are shipped.
func startPrometheus(t *testing.T, targets ...*stacktest.Process) prometheus {
	t.Helper()
	testenv.Need(t, "prometheus")
	var addresses []string
	for _, target := range targets {
		addresses = append(addresses, strings.TrimPrefix(served(target), "http://"))
	}
	dir := t.TempDir()
	config := fmt.Sprintf("global: {scrape_interval: 1s, evaluation_interval: 1s}\nrule_files: [%q]\nscrape_configs: [{job_name: sluice, static_configs: [{targets: [%s]}]}]",
		filepath.Join(stacktest.Root(t), "deploy", "prometheus", "alerts.yml"), strings.Join(addresses, ", "))
	stacktest.Must(t, os.WriteFile(filepath.Join(dir, "config.yml"), []byte(config), 0o600))
	cmd := exec.Command("prometheus", "--config.file=config.yml", "--storage.tsdb.path=data", "--web.listen-address=127.0.0.1:0")
	cmd.Dir = dir
	server := stacktest.Launch(t, cmd, "ready to receive web requests")
	server.Await(`"Listening on"`)
	return prometheus("http://" + regexp.MustCompile(`"Listening on".* address=(\S+)`).FindStringSubmatch(server.Output())[1])
}

// query returns the labels of each series in the answer.
func (p prometheus) query(t *testing.T, expression string) (series []map[string]string) {
	t.Helper()
	status, text := get(t, string(p)+"/api/v1/query?query="+url.QueryEscape(expression))
	var answer struct {
		Data struct {
			Result []struct{ Metric map[string]string }
		}
	}
	if err := json.Unmarshal([]byte(text), &answer, json.MatchCaseInsensitiveNames(true)); err != nil || status != http.StatusOK {
		t.Fatalf("%s: %v: %s", expression, err, text)
	}
	for _, result := range answer.Data.Result {
		series = append(series, result.Metric)
	}
	return series
}

// await returns the answer once it has this many series.
func (p prometheus) await(t *testing.T, expression string, count int) (series []map[string]string) {
	t.Helper()
	stacktest.Eventually(t, fmt.Sprintf("%s has %d series", expression, count), func() bool {
		time.Sleep(250 * time.Millisecond)
		series = p.query(t, expression)
		return len(series) == count
	})
	return series
}

func TestWithPrometheus(t *testing.T) {
	t.Parallel()
	house := clickhousetest.Start(t)
	s := stacktest.Start(t, stacktest.Options{Config: "worker: {warm: 0}", Env: []string{"SLUICE_AUDIT_CLICKHOUSE_URL=" + house.URL(database)}})
	worker := join(t, s, "worker", "--name", "doomed")
	p := startPrometheus(t, s.Process, worker)
	p.await(t, "sluice_worker_slots", 2)
	checkEveryDashboardQueryHasAnAnswer(t, s, house, p)
	checkAnAlertFiresOnAKilledWorker(t, s, worker, p)
	checkASandboxThatCannotBeBuiltIsCounted(t, s)
}

func checkAnAlertFiresOnAKilledWorker(t *testing.T, s *stacktest.Stack, worker *stacktest.Process, p prometheus) {
	const firing = `ALERTS{alertstate="firing"}`
	if alerts := p.query(t, firing); len(alerts) > 0 {
		t.Fatalf("a healthy fleet has the alerts %v", alerts)
	}
	worker.Stop(syscall.SIGKILL)
	if alerts := p.await(t, firing, 1); alerts[0]["alertname"] != "SluiceWorkerDown" || alerts[0]["worker"] != "doomed" {
		t.Fatalf("the alerts are %v", alerts)
	}
	join(t, s, "worker", "--name", "doomed")
	p.await(t, firing, 0)
}
