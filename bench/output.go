//go:build linux

package main

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/output"
	"github.com/sluice/sluice/internal/stacktest"
	"github.com/sluice/sluice/wire"
)

var _ = topic("output", largeOutput)

func largeOutput(b *bench) {
	s := stacktest.Start(b, stacktest.Options{})
	s.Run("true")
	time.Sleep(time.Second)
	b.atMost("sluice up, idle, resident", memory(s.Pid(), "status", "VmRSS"), "limit", 100, 1)
	b.note("the same with its sandboxes, shared pages counted once", family(s.Pid()))

	before := memory(s.Pid(), "status", "VmRSS")
	const command = "seq 100000000"
	times := race(3, refill, job(s, wire.Intent{Command: command}), process(s, "bash", "-c", command+" | cat >/dev/null"))
	b.atMost(command, times[0].median(), "piped to cat", times[1].median(), 1.5)
	b.atMost("growth of peak resident memory over four such jobs", memory(s.Pid(), "status", "VmHWM")-before, "limit", 50, 1)

	source := []byte(s.Bash(`cat "$(go env GOROOT)"/src/{net/http,runtime,crypto/tls}/*.go`))
	redactor := output.NewRedactor("00000000", []string{"a-known-secret-value"})
	took := race(5, 0, func() {
		w := redactor.Writer(io.Discard)
		_, err := w.Write(source)
		stacktest.Must(b, err)
		stacktest.Must(b, w.Close())
	})[0].median()
	b.note("redaction of Go source", fmt.Sprintf("%.0f MB/s", float64(len(source))/1e6/took.Seconds()))
}

// memory reads one field of a file in /proc/PID.
func memory(pid int, file, field string) megabytes {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file)) // one that has exited uses none
	_, rest, _ := strings.Cut(string(text), "\n"+field+":")
	var kib float64
	_, _ = fmt.Sscan(rest, &kib)
	return megabytes(kib * 1024 / 1e6)
}

// family sums the proportional set size of a process and its descendants. A child that shares its
// parent's whole memory, as a sandbox's first process does, is not counted again.
func family(pid int) megabytes {
	total := memory(pid, "smaps_rollup", "Pss")
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	for _, list := range lists {
		text, _ := os.ReadFile(list)
		for word := range strings.FieldsSeq(string(text)) {
			child, _ := strconv.Atoi(word)
			if total += family(child); memory(child, "status", "VmSize") == memory(pid, "status", "VmSize") {
				total -= memory(child, "smaps_rollup", "Pss")
			}
		}
	}
	return total
}
