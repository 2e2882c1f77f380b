//go:build linux

package worker

import (
	"fmt"
	"io"
	"math"
	"sync"

	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/output"
	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/wire"
)

const (
	// hostBatchBytes keeps an event within one NATS message, however its text is escaped.
	hostBatchBytes = 128 << 10
	frameOverhead  = 16
)

// hostOutput takes one program's output to the ledger, and to the job's output or a filter.
type hostOutput struct {
	run            *hostRun
	stdout, stderr hostStream
	capture        *output.Capture

	mu    sync.Mutex // guards all below and run.written
	batch []wire.Frame
	bytes int
	// filtered says that stdout is kept in input. A filter gets it redacted, since it could re-encode a secret.
	filtered bool
	input    []byte
}

type hostStream struct {
	out *hostOutput
	// to takes the raw bytes.
	to io.Writer
}

func newHostOutput(run *hostRun, job sandbox.Command, filtered bool) *hostOutput {
	o := &hostOutput{run: run, filtered: filtered}
	o.capture = output.NewCapture(run.job.worker.redactor, output.Limits{Live: math.MaxInt64, Result: 1 << 10}, o.keep)
	if filtered {
		job.Stdout = io.Discard
	}
	o.stdout = hostStream{o, io.MultiWriter(o.capture.Stdout(), job.Stdout)}
	o.stderr = hostStream{o, io.MultiWriter(o.capture.Stderr(), job.Stderr)}
	return o
}

// Write ends the job at the limit, so that the ledger has all the output that anyone saw.
func (s *hostStream) Write(p []byte) (int, error) {
	s.out.mu.Lock()
	defer s.out.mu.Unlock()
	run := s.out.run
	limit := run.job.worker.Config.Host.OutputLimit
	room := max(0, int64(limit)-run.written)
	if run.written += int64(len(p)); run.written > int64(limit) {
		run.job.cancel(&stopped{wire.StatusLimitExceeded, fmt.Sprintf(
			"the output on the host passed %v before any filter; ask the command itself for less, as journalctl -n 200 does", limit)})
	}
	_, err := s.to.Write(p[:min(room, int64(len(p)))])
	return len(p), err
}

// keep takes a redacted frame.
func (o *hostOutput) keep(frame wire.Frame) {
	size := len(frame.Text) + len(frame.Base64) + frameOverhead
	if o.bytes+size > hostBatchBytes {
		o.flush()
	}
	o.batch, o.bytes = append(o.batch, frame), o.bytes+size
	if o.filtered && frame.Stream == wire.Stdout {
		o.input = append(o.input, frame.Data()...)
	}
}

func (o *hostOutput) flush() {
	if o.batch != nil {
		_ = o.run.job.report.record(func(e *ledger.Event) { e.HostOutput = o.batch }) // a failure ends the job
		o.batch, o.bytes = nil, 0
	}
}

// close returns the filter's input.
func (o *hostOutput) close() []byte {
	if summary := o.capture.Close(); o.filtered {
		o.run.redactions += summary.Redactions
	}
	o.flush()
	return o.input
}
