package console_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/audit/audittest"
	"github.com/sluice/sluice/internal/audit/clickhousetest"
	"github.com/sluice/sluice/internal/keyring"
	"github.com/sluice/sluice/internal/ops"
	"github.com/sluice/sluice/internal/registry"
	"github.com/sluice/sluice/internal/stacktest"
	"github.com/sluice/sluice/wire"
)

// layoutFaults lists what lies outside the window, has no name for a screen reader, or has less
// contrast than WCAG AA asks of text.
const layoutFaults = `(() => {
	const faults = [], paint = document.createElement("canvas").getContext("2d", {willReadFrequently: true})
	const known = {}, luminance = (colours) => known[colours] ??= measure(colours)
	const measure = (colours) => {
		for (const colour of colours) { paint.fillStyle = colour; paint.fillRect(0, 0, 1, 1) }
		const [r, g, b] = [...paint.getImageData(0, 0, 1, 1).data].map(c => c / 255).map(c => c <= .04045 ? c / 12.92 : ((c + .055) / 1.055) ** 2.4)
		return .2126 * r + .7152 * g + .0722 * b + .05
	}
	const backgrounds = (e) => e ? [...backgrounds(e.parentElement), getComputedStyle(e).backgroundColor] : []
	for (const e of document.body.querySelectorAll(":not(svg *)")) {
		if (!e.checkVisibility()) continue
		const fault = (what) => faults.push(what + ": " + e.outerHTML.slice(0, 100))
		if (e.getBoundingClientRect().right > innerWidth) fault("outside the window")
		if (e.matches("pre, .card") && e.scrollWidth > e.clientWidth + 1) fault("hides part of its content")
		if (e.matches("input, select") && !e.labels.length || e.matches("a, button") && !e.textContent.trim() && !e.ariaLabel) fault("no name")
		if ([...e.childNodes].some(n => n.nodeType == Node.TEXT_NODE && n.data.trim())) {
			const back = luminance(backgrounds(e)), front = luminance([getComputedStyle(e).color])
			if (Math.max(back / front, front / back) < 4.5) fault("low contrast")
		}
	}
	return ["checked", ...faults]
})()`

// populate gives every page something to show, and returns the jobs with pages of their own.
func populate(s *stacktest.Stack) (pages map[string]string) {
	s.Write("cart.py", "TAX = 0.2\n\n\ndef total(items):\n    net = sum(item.price for item in items)\n    return net * (1 + TAX)\n")
	s.Write(".git/hooks/pre-commit", "#!/bin/sh\nset -e\nmake lint\nmake test\n")
	s.Bash("git init -q")
	for _, command := range []string{"git status --short", "grep -rn 'def total' .", "cat ~/.aws/credentials", "grep -q discount cart.py", "sudo make install"} {
		s.Do(wire.Intent{Command: command})
	}
	s.Do(wire.Intent{Command: "sleep 30", Timeout: 0.05})
	edit := s.Do(wire.Intent{
		Command: "sed -i 's/item.price for/item.price * item.count for/' cart.py\necho 'Totals count each item.' > CHANGES\ngrep -n 'net =' cart.py",
		Reason:  "The total ignores quantities.",
	})
	hook := s.Submit(wire.Intent{Command: "sed -i 's/^make test$/make test TESTS=fast/' .git/hooks/pre-commit", Reason: "The full suite makes each commit slow."})
	s.AwaitStatus(hook.ID(), wire.StatusAwaitingApproval)
	hold(s, wire.Intent{Command: "rm -rf build/ data/fixtures/", Reason: "Start from a clean tree."})
	rejected := hold(s, wire.Intent{Command: "git reset --hard HEAD~3"})
	s.Call(ops.Reject, ops.Ruling{Agent: "default", ID: rejected, Note: "those commits are wanted"})
	return map[string]string{"approval": "/approvals/default/" + hook.ID(), "job": "/jobs/default/" + edit.ID}
}

func TestChartsAndLayout(t *testing.T) {
	t.Parallel()
	house := clickhousetest.Start(t)
	s := stacktest.Start(t, stacktest.Options{Env: []string{"SLUICE_AUDIT_CLICKHOUSE_URL=" + house.URL("sluice")}})
	b := startBrowser(t)
	base := b.logIn(s, "admin")
	b.open(base + "/charts")
	b.awaitText("main", "No jobs in this time")
	const earlier = 300
	stacktest.Must(t, audittest.Fill(s.Context(), s.Conn(keyring.Services, keyring.Dispatcher), 0, earlier, time.Now().Add(-20*time.Hour), time.Now().Add(-2*time.Hour)))
	pages := populate(s)
	stacktest.Eventually(t, "the charts have the last job", func() bool {
		time.Sleep(500 * time.Millisecond) // shipping takes up to a second
		b.open(base + "/charts?since=1h")
		return strings.Contains(b.text("#waits"), "rejected")
	})
	b.open(base + "/charts?since=1h") // the batch may have arrived between that page's queries
	for selector, want := range map[string]string{
		"#volume header": "10 jobs", ".legend": "4 completed\n3 denied or rejected\n1 failed or cut short\n2 unfinished",
		"#agents": "default\t\n\t10", "#latency": "low\t\n\t4\t", "#denials": "credential-read",
	} {
		if got := b.text(selector); !strings.Contains(got, want) {
			t.Errorf("%s shows %q, which lacks %q", selector, got, want)
		}
	}
	b.click(`#denials [href$="rule=privilege"]`)
	b.await(`document.querySelectorAll("[data-row]").length == 1 && document.querySelector("[data-row]").innerText == "sudo make install"`)
	b.open(base + "/charts")
	b.awaitText("#volume header", "310 jobs")

	check := func(name, path string) {
		b.open(base + path)
		for _, screen := range []struct {
			width, height int
			scheme        string
		}{{1280, 800, "light"}, {1280, 800, "dark"}, {820, 1100, "dark"}, {375, 1100, "light"}} {
			b.emulate(screen.width, screen.height, screen.scheme)
			shown := fmt.Sprintf("%s-%d-%s", name, screen.width, screen.scheme)
			if faults := b.eval[[]string]("%s", layoutFaults); len(faults) != 1 {
				t.Errorf("%s: %s", shown, strings.Join(faults, "\n"))
			}
			b.photograph(shown)
		}
	}
	pages["jobs"], pages["filters"], pages["charts"] = "/jobs", "/jobs?path=cart.py", "/charts"
	for name, path := range pages {
		check(name, path)
	}

	long := strings.Repeat("w", 64)
	id := hold(s, wire.Intent{ID: long, Command: "echo " + long + long + strings.Repeat(" ", 400) + "; echo far away", Reason: long + long})
	s.Call(ops.Pause, registry.Pause{Agent: "default", Reason: "looking into a loop"})
	s.Submit(wire.Intent{Command: "true"})
	check("long-approval", "/approvals/default/"+id)
	check("long-job", "/jobs/default/"+id)
	check("fleet", "/fleet")

	house.Kill()
	check("no-answer", "/charts")
	b.awaitText("main", "ClickHouse did not answer")
	b.open(base + "/jobs")
	b.awaitText("#jobs", "sudo make install")
}
