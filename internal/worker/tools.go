//go:build linux

package worker

import (
	"bytes"
	"context"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/output"
	"github.com/sluice/sluice/internal/rpc"
	"github.com/sluice/sluice/internal/tool"
	"github.com/sluice/sluice/wire"
)

// backendFunction stands in a result for the sandbox that an answered call does not have.
const backendFunction = "function"

// toolInput returns a tool's files and then its arguments, which is what its command reads.
func (j *job) toolInput() (io.Reader, error) {
	var input []io.Reader
	for _, name := range j.Tool.Parts() {
		part, err := j.worker.registry.ToolPart(j.ctx, name)
		if err != nil {
			return nil, err
		}
		input = append(input, bytes.NewReader(part))
	}
	return io.MultiReader(append(input, strings.NewReader(j.Intent.Stdin))...), nil
}

// answer carries out a call that needs no sandbox. It holds no slot, since all it does is wait.
func (j *job) answer() {
	w := j.worker
	w.queue.detach(j.ticket)
	timeout := time.Duration(j.Event.Timeout * float64(time.Second))
	ctx, cancel := context.WithTimeout(j.ctx, timeout)
	defer cancel()
	limits := output.Limits{Live: int64(w.Config.Output.LiveLimit), Result: int(w.Config.Output.ResultLimit)}
	capture, began := output.NewCapture(w.redactor, limits, j.report.emit), time.Now()
	note, err := j.ask(ctx, capture.Stdout())
	cutShort := err != nil && ctx.Err() != nil
	exitCode := new(0)
	if cutShort {
		exitCode = nil
	} else if err != nil {
		*exitCode = 1
		fmt.Fprintln(capture.Stderr(), err)
	}
	summary := capture.Close()
	j.outcome = ledger.Outcome{
		Status: wire.StatusCompleted, ExitCode: exitCode, Backend: backendFunction, DurationMS: time.Since(began).Milliseconds(),
		Stdout: summary.Stdout, Stderr: summary.Stderr, StdoutCut: summary.StdoutCut, StderrCut: summary.StderrCut,
		Truncated: summary.Truncated, Redactions: summary.Redactions,
	}
	if cutShort { // finish puts a cancellation in this one's place
		j.outcome.Status = wire.StatusTimedOut
		j.say("the tool %s gave no answer within %s; it may have acted all the same", j.Intent.Tool, timeout)
	} else if note != "" {
		j.say("%s", note)
	}
	j.finish()
}

func (j *job) ask(ctx context.Context, out io.Writer) (note string, err error) {
	call := wire.ToolCall{
		Agent: j.Event.Agent, Job: j.Event.ID, Session: j.Event.Session, Arguments: jsontext.Value(j.Intent.Stdin), Timeout: j.Event.Timeout,
	}
	if j.Tool == nil {
		c, err := client.New(j.worker.Conn, call.Agent)
		if err != nil {
			return "", err
		}
		return tool.Answer(ctx, c, j.Intent.Tool, call, out)
	}
	subject := wire.ToolSubject(j.Tool.Provider, j.Tool.Name)
	reply, err := rpc.Call[wire.ToolOutput](ctx, j.worker.Conn, subject, call)
	if failure, ok := errors.AsType[*wire.Error](err); ok && strings.HasSuffix(failure.Message, subject) {
		err = fmt.Errorf("the program that provides the tool %s is not running; try later, or ask an operator", j.Tool.Name)
	}
	if err == nil {
		_, err = io.WriteString(out, reply.Output)
	}
	return "", err
}
