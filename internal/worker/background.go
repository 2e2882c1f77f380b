//go:build linux

package worker

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/rpc"
	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/textsafe"
	"github.com/sluice/sluice/internal/workorder"
	"github.com/sluice/sluice/internal/workspace"
	"github.com/sluice/sluice/wire"
)

const (
	// startGrace lets a command that fails at once give its result in place of "started".
	startGrace = 150 * time.Millisecond
	// inputPatience is how long a write waits for a command that is not reading.
	inputPatience = 5 * time.Second
	// maxControls bounds a job's writes and signals, each of which is an event in the ledger.
	maxControls = 2000
	// liveRenewal is how soon a background job past the live limit may stream again.
	liveRenewal = 10 * time.Second
)

// background is a running background job, as requests reach it.
type background struct {
	job     *job
	process sandbox.Process

	mu       sync.Mutex // orders the writes and signals
	stdin    *os.File   // nil once closed
	controls int

	tunnels tunnels
}

func (w *Worker) liveFolders() string { return filepath.Join(w.Dir, "live") }

// backgroundBox builds a sandbox that follows the workspace and cannot change it.
func (j *job) backgroundBox(key poolKey, profile config.Profile) (*box, error) {
	work := filepath.Join(j.worker.liveFolders(), rand.Text())
	if err := os.MkdirAll(work, 0o700); err != nil {
		return nil, err
	}
	key.writable = false
	j.afterwards = append(j.afterwards, func() { _ = workspace.RemoveAll(work) }) // or at the next start
	return j.singleBox(key, func(spec *sandbox.Spec) {
		spec.Live, spec.Work, spec.Terminal = true, work, j.Intent.Terminal
		spec.Scratch = scratchFolders(j.folder.Dir(), j.hostDir(), profile.Scratch, j.Intent.Scratch)
	})
}

// detach keeps a background command's input open and, once it runs, gives up its slot and says so.
// The function that it returns is for when the command has ended.
func (j *job) detach(command *sandbox.Command) (ended func(), err error) {
	if !j.Event.Background {
		return func() {}, nil
	}
	input, stdin, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	if command.Stdin == nil {
		command.Stdin = input
	} else {
		command.Stdin = io.MultiReader(command.Stdin, input)
	}
	w, b := j.worker, &background{job: j, stdin: stdin}
	over := make(chan struct{})
	var announcing sync.WaitGroup
	lifetime := command.Timeout
	command.Attach = func(process sandbox.Process) {
		b.process = process
		w.backgrounds.Store(j.key(), b)
		announcing.Go(func() {
			select {
			case <-over:
			case <-time.After(startGrace):
				w.queue.detach(j.ticket)
				message := fmt.Sprintf("it runs in the background for at most %s; the session's other commands reach its ports on localhost; "+
					"it sees the workspace as it changes, and can write only to /tmp, $HOME and scratch folders", lifetime)
				if j.report.enter(ledger.Streaming, wire.StatusRunning, message, func(e *ledger.Event) { e.Detached = true }) != nil {
					j.cancel(ledger.ErrLost)
				}
			}
		})
	}
	return func() {
		close(over)
		announcing.Wait()
		w.backgrounds.CompareAndDelete(j.key(), b)
		input.Close() // which ends a write that waits
		b.mu.Lock()
		defer b.mu.Unlock()
		stdin.Close()
		b.stdin, b.controls = nil, maxControls
		b.tunnels.closeAll()
	}, nil
}

// explainReadOnly tells a background job that has met the read-only workspace what to do.
func (j *job) explainReadOnly() {
	output := strings.ToLower(j.outcome.Stdout + j.outcome.Stderr)
	if j.Event.Background && (strings.Contains(output, "read-only file system") || strings.Contains(output, "erofs")) {
		j.say(`a write failed because a background job cannot change the workspace; list the folder in "scratch" if it is only a cache, ` +
			"or make the change in an ordinary command")
	}
}

func (w *Worker) background(agent, id string) (*background, error) {
	b, running := w.backgrounds.Load(jobKey{agent, id})
	if !running {
		return nil, rpc.Errorf(wire.ErrorUnavailable, "job %s is starting or has just ended; ask for its status", id)
	}
	return b.(*background), nil
}

func (w *Worker) ports(_ context.Context, _ string, job workorder.Job) ([]int, error) {
	b, err := w.background(job.Agent, job.ID)
	if err != nil {
		return nil, err
	}
	return b.process.Ports()
}

// note puts what is about to be done to the job on record.
func (b *background) note(what string) error {
	what, _ = b.job.worker.redactor.String(what)
	return b.job.report.record(func(e *ledger.Event) { e.Control = strings.ToValidUTF8(what, "\uFFFD") })
}

func (w *Worker) control(_ context.Context, _ string, order workorder.Control) (bool, error) {
	b, err := w.background(order.Agent, order.ID)
	if err != nil {
		return false, err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.controls++; b.controls > maxControls {
		return false, rpc.Errorf(wire.ErrorBadRequest, "job %s has ended, or has had its %d writes and signals; it can still be stopped", order.ID, maxControls)
	}
	if order.Signal != "" {
		return true, b.signal(order.Signal)
	}
	return true, b.write(order.Input, order.Close)
}

func (b *background) signal(name string) error {
	signal := unix.SignalNum("SIG" + strings.TrimPrefix(strings.ToUpper(strings.TrimSpace(name)), "SIG"))
	if number, err := strconv.ParseUint(name, 10, 8); err == nil {
		signal = unix.Signal(number)
	}
	if unix.SignalName(signal) == "" {
		return rpc.Errorf(wire.ErrorBadRequest, "there is no signal %q; use one such as INT, TERM, HUP or USR1", textsafe.Shorten(name, 20))
	}
	if err := b.note("signal: " + unix.SignalName(signal)); err != nil {
		return err
	}
	return b.process.Signal(signal)
}

func (b *background) write(data []byte, last bool) error {
	if b.stdin == nil {
		return rpc.Errorf(wire.ErrorBadRequest, "the input of job %s has been closed", b.job.Event.ID)
	}
	what := "input: "
	if last {
		what = "last input: "
	}
	if err := errors.Join(b.note(what+string(data)), b.stdin.SetWriteDeadline(time.Now().Add(inputPatience))); err != nil {
		return err
	}
	if n, err := b.stdin.Write(data); err != nil {
		return rpc.Errorf(wire.ErrorBadRequest, "job %s is not reading its input, and took %d of %d bytes", b.job.Event.ID, n, len(data))
	}
	if last {
		b.stdin.Close()
		b.stdin = nil
	}
	return nil
}
