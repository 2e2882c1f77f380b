//go:build linux

package trial

import (
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/wire"
)

// Check is one promise, the way to tell whether it held, and a way to break it.
type Check struct {
	Name, Promise string
	// Break does to the stores of a finished run what a broken promise would have.
	Break func(*Trial)
	find  func(*Evidence, reporter)
}

// Checks are all that a run proves.
var Checks = []Check{
	{"ends", "each acknowledged intent has a final status, which its caller was told", (*Trial).strandIntent, findUnended},
	{"ends-once", "no job has two final statuses, or steps out of order", (*Trial).endTwice, findDisorder},
	{"applied-once", "each applied job's line is there once, and no other", (*Trial).applyTwice, findWrongLines},
	{"whole", "no commit is partial", (*Trial).applyInPart, findPartialCommits},
	{"fenced", "a worker commits nothing that it has lost", (*Trial).applyLostAttempt, findLostCommits},
	{"rolling", "restarting the services one at a time loses nothing", (*Trial).loseCalmJob, findCalmLosses},
	{"clickhouse", "ClickHouse equals the ledger", (*Trial).alterCopy, findCopyErrors},
	{"processes", "no process is left", (*Trial).leaveProcess, leftover(func(e *Evidence) []string { return e.processes })},
	{"mounts", "no mount is left", (*Trial).leaveMount, leftover(func(e *Evidence) []string { return e.mounts })},
	{"cgroups", "no cgroup is left", (*Trial).leaveCgroup, leftover(func(e *Evidence) []string { return e.cgroups })},
	{"containers", "no container or volume is left", (*Trial).leaveContainer, leftover(func(e *Evidence) []string { return e.containers })},
}

// CheckNamed finds one of [Checks].
func CheckNamed(name string) (Check, bool) {
	if at := slices.IndexFunc(Checks, func(c Check) bool { return c.Name == name }); at >= 0 {
		return Checks[at], true
	}
	return Check{}, false
}

// Problems lists where the promise was broken.
func (c Check) Problems(e *Evidence) (problems []string) {
	c.find(e, func(format string, args ...any) { problems = append(problems, fmt.Sprintf(format, args...)) })
	slices.Sort(problems)
	return problems
}

type reporter = func(format string, args ...any)

// story is a job's steps, for a person who must find out what went wrong.
func (e *Evidence) story(id string) string {
	var steps []string
	for _, event := range e.events[id] {
		steps = append(steps, fmt.Sprint(event.Kind, " ", event.Time.Format("15:04:05.000")))
	}
	last := e.last(id)
	return fmt.Sprintf("%s on %s (%s; %s %s)", id, last.Worker, strings.Join(steps, ", "), last.Status, last.Message)
}

func findUnended(e *Evidence, report reporter) {
	for id, j := range e.jobs {
		switch last := e.last(id); {
		case !j.acknowledged:
			report("%s was never acknowledged, however often it was sent", id)
		case !last.Status.Final():
			report("%s has no final status", e.story(id))
		case j.result == nil:
			report("the caller of %s got no result", e.story(id))
		case j.result.Status != last.Status || j.result.Applied != last.Applied():
			report("the caller of %s was told %s, applied %t", e.story(id), j.result.Status, j.result.Applied)
		}
	}
	if e.open > 0 {
		report("%d raw intents are still being delivered", e.open)
	}
}

func findDisorder(e *Evidence, report reporter) {
	for id, events := range e.events {
		if e.jobs[id] == nil {
			report("nobody sent %s", e.story(id))
		}
		for i, event := range events {
			committed := i > 0 && events[i-1].Kind == ledger.Committing
			repeated := i > 0 && events[i-1].Kind == ledger.Streaming && event.Kind == ledger.Queued
			if repeated || event.Step != i+1 || event.Status.Final() && i < len(events)-1 || committed != event.Applied() {
				report("step %d of %s is out of order", i+1, e.story(id))
			}
		}
	}
}

// line is one that a job has appended, in the first of the copies.
type line struct {
	workspace, id string
	began         time.Time
}

func (e *Evidence) lines() (lines []line) {
	for workspace, files := range e.files {
		for name, content := range files {
			for text := range strings.Lines(content) {
				id, stamp, _ := strings.Cut(strings.TrimSuffix(text, "\n"), " ")
				micros, _ := strconv.ParseInt(strings.Replace(stamp, ".", "", 1), 10, 64) // a damaged one predates every attempt
				if path.Dir(name) == copies[0] {
					lines = append(lines, line{workspace, id, time.UnixMicro(micros)})
				}
			}
		}
	}
	return lines
}

func findWrongLines(e *Evidence, report reporter) {
	counts := map[string]int{}
	for _, l := range e.lines() {
		if last := e.last(l.id); !last.Applied() || last.Workspace != l.workspace {
			report("workspace %s has a line of %s, which applied nothing there", l.workspace, e.story(l.id))
		}
		counts[l.id]++
	}
	for id := range e.events {
		last := e.last(id)
		succeeded := last.Status == wire.StatusCompleted && *last.Outcome.ExitCode == 0
		if (last.Applied() || succeeded) && counts[id] != 1 {
			report("there are %d lines of %s", counts[id], e.story(id))
		}
	}
	if len(counts) < len(e.jobs)/2 {
		report("only %d of %d jobs were applied, which proves too little", len(counts), len(e.jobs))
	}
}

func findPartialCommits(e *Evidence, report reporter) {
	for workspace, files := range e.files {
		for name, content := range files {
			if !slices.Contains(copies, path.Dir(name)) {
				report("workspace %s holds %s, which no job made", workspace, name)
				continue
			}
			for _, folder := range copies {
				if twin := path.Join(folder, path.Base(name)); files[twin] != content {
					report("in workspace %s, %s differs from %s", workspace, name, twin)
				}
			}
		}
	}
}

// findLostCommits goes by when a line's command began, which must be after its job was last queued.
func findLostCommits(e *Evidence, report reporter) {
	for _, l := range e.lines() {
		lost := !e.last(l.id).Committed || slices.ContainsFunc(e.events[l.id], func(event ledger.Event) bool {
			return event.Kind == ledger.Queued && l.began.Before(event.Time)
		})
		if lost {
			report("the line of %s is from an attempt that was lost, begun at %s", e.story(l.id), l.began.UTC().Format("15:04:05.000"))
		}
	}
}

func findCalmLosses(e *Evidence, report reporter) {
	for id, j := range e.jobs {
		if j.calm && !e.last(id).Applied() {
			report("%s was not applied", e.story(id))
		}
	}
}

func findCopyErrors(e *Evidence, report reporter) {
	var jobs []string
	for id := range e.events {
		last, applied := e.last(id), 0
		if last.Applied() {
			applied = 1
		}
		jobs = append(jobs, fmt.Sprintf("%s\t%s\t%s\t%d\t%d", last.Agent, id, last.Status, applied, last.Attempt))
	}
	surplus := map[string]int{}
	for _, row := range slices.Concat(e.copiedRecords, e.copiedJobs) {
		surplus[row]++
	}
	for _, row := range slices.Concat(e.records, jobs) {
		surplus[row]--
	}
	for row, n := range surplus {
		if n != 0 {
			report("ClickHouse has %+d of %q", n, row)
		}
	}
}

func leftover(list func(*Evidence) []string) func(*Evidence, reporter) {
	return func(e *Evidence, report reporter) {
		for _, name := range list(e) {
			report("%s", name)
		}
	}
}
