// Package warm runs one command in a bash that was started ahead of it, as package prelude describes.
package warm

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/sandbox/fdio"
	"github.com/sluice/sluice/internal/sandbox/guest"
	"github.com/sluice/sluice/internal/sandbox/prelude"
	"github.com/sluice/sluice/internal/sandbox/view"
)

const (
	// outputGrace is how long processes that outlive the shell may go on writing its output,
	// as the tee in `cmd > >(tee log)` must.
	outputGrace = 250 * time.Millisecond

	// exitGrace is how long one that has let go of the output may take to end by itself.
	exitGrace = 50 * time.Millisecond

	// A stream is read in small pieces until it has passed bulkAfter bytes.
	smallRead = 32 << 10
	bulkRead  = 256 << 10
	bulkAfter = 1 << 20
	bulkPipe  = 1 << 20
)

var readBuffers = sync.Pool{New: func() any { return new([smallRead]byte) }}

// Shell is a bash that waits for its command.
type Shell struct {
	Plan *view.Plan
	// Path is the command's PATH.
	Path string
	// These are the far ends of the shell's descriptors. All but Report must be pollable. With a
	// terminal, Stdin and Stdout are its master, and Stderr is at its end.
	Prelude, Stdin, Stdout, Stderr, Report *os.File
	// Memory and Argument come from [OpenPlaceholder].
	Memory   *os.File
	Argument int64
	// Proc is the sandbox's /proc.
	Proc *os.File
	// PollMemory is set where no cgroup holds the memory limit.
	PollMemory bool
}

// Keeper is what a shell's processes live under.
type Keeper interface {
	// SetTimer has them all killed after timeout.
	SetTimer(timeout time.Duration) error
	// Kill ends them all, without waiting.
	Kill()
	// Ending waits until the shell has exited.
	Ending() (Ending, error)
	// AwaitEmpty waits, after Kill, until none can write.
	AwaitEmpty() error
}

// Run is [sandbox.Sandbox.Run] without portals. A Timeout of 0 is no limit, and an empty Dir is the
// workspace.
func (s *Shell) Run(ctx context.Context, cmd sandbox.Command, keeper Keeper) (sandbox.Exit, error) {
	if ctx.Err() != nil {
		return sandbox.Exit{Code: KilledCode}, nil
	}
	if s.Plan.Spec.Terminal && cmd.Stdin == nil {
		cmd.Stdin = strings.NewReader("")
	}
	text, err := s.prelude(cmd)
	if err != nil {
		return sandbox.Exit{}, err
	}
	started := time.Now()
	if cmd.Timeout > 0 {
		if err := keeper.SetTimer(cmd.Timeout); err != nil {
			return sandbox.Exit{}, fmt.Errorf("set the timeout: %w", err)
		}
	}
	defer context.AfterFunc(ctx, keeper.Kill)()
	_, _ = s.Prelude.Write(text) // a shell that has gone is no error: the exit tells
	s.Prelude.Close()

	var broken atomic.Pointer[error]
	if cmd.Stdin != nil {
		defer s.Stdin.Close()
		over := make(chan struct{})
		defer close(over)
		go func() {
			// The command must not take part of its input for the whole.
			if err := Feed(s.Stdin, cmd.Stdin); err != nil {
				broken.Store(new(err))
				keeper.Kill()
				return
			}
			if s.Plan.Spec.Terminal {
				typeEnd(s.Stdin, over)
			}
			s.Stdin.Close()
		}()
	}
	drained := make(chan struct{})
	var streams atomic.Int32
	streams.Store(2)
	for pipe, w := range map[*os.File]io.Writer{s.Stdout: cmd.Stdout, s.Stderr: cmd.Stderr} {
		go func() {
			if Drain(pipe, w, func() { widen(pipe) }); streams.Add(-1) == 0 {
				close(drained)
			}
		}()
	}
	stopPolling := s.pollMemory(keeper)

	end, err := keeper.Ending()
	elapsed := time.Since(started)
	end.OverMemory = stopPolling() || end.OverMemory
	exit := sandbox.Exit{
		Code:       int(end.Code),
		TimedOut:   end.Killed && cmd.Timeout > 0 && elapsed >= cmd.Timeout,
		Exceeded:   end.exceeded(s.Plan.Spec.Profile),
		LeftBehind: err == nil && (s.outlives(drained) || !end.Alone && !end.Killed && s.lingers()),
		Usage:      end.Usage,
	}
	if !end.Alone {
		if keeper.Kill(); err == nil {
			err = keeper.AwaitEmpty()
		}
	}
	<-drained
	if err != nil {
		return sandbox.Exit{}, fmt.Errorf("the sandbox was destroyed while its command ran: %w", err)
	}
	if err := broken.Load(); err != nil {
		return sandbox.Exit{}, *err
	}
	return exit, s.refusal(exit, cmd.Dir)
}

func (s *Shell) prelude(cmd sandbox.Command) ([]byte, error) {
	env := map[string]string{"PATH": s.Path, "EMAIL": guest.Email(cmd.Env["SLUICE_AGENT"])}
	maps.Copy(env, cmd.Env)
	cmd.Env, cmd.Dir = env, cmp.Or(cmd.Dir, sandbox.WorkspaceDir)
	shell := prelude.Shell{
		Path:  s.Plan.Bash,
		Roots: []string{sandbox.WorkspaceDir, sandbox.TmpDir},
		Overwrite: func(argument []byte) bool {
			if s.Argument == 0 {
				return false
			}
			_, err := s.Memory.WriteAt(argument, s.Argument)
			return err == nil
		},
	}
	if s.Plan.Alias != "" {
		shell.Roots = append(shell.Roots, s.Plan.Alias)
	}
	if s.Plan.Spec.Home != "" {
		shell.Roots = append(shell.Roots, sandbox.HomeDir)
	}
	return shell.Build(cmd)
}

// Feed copies a command's input until either side ends. Only a failure to read is an error.
func Feed(to io.Writer, input io.Reader) error {
	buf := readBuffers.Get().(*[smallRead]byte)
	defer readBuffers.Put(buf)
	for {
		n, err := input.Read(buf[:])
		if _, gone := to.Write(buf[:n]); gone != nil || err == io.EOF {
			return nil
		} else if err != nil {
			return fmt.Errorf("read the command's input: %w", err)
		}
	}
}

// Drain reads a stream to its end, even after w has failed, so that the command never blocks. It
// calls bulk, if that is set, once the stream proves long.
func Drain(stream io.Reader, w io.Writer, bulk func()) {
	small := readBuffers.Get().(*[smallRead]byte)
	defer readBuffers.Put(small)
	buf, total := small[:], 0
	for {
		n, err := stream.Read(buf)
		if w != nil && n > 0 {
			if _, err := w.Write(buf[:n]); err != nil {
				w = nil
			}
		}
		if err != nil {
			return
		}
		if total += n; len(buf) == smallRead && total > bulkAfter {
			if buf = make([]byte, bulkRead); bulk != nil {
				bulk()
			}
		}
	}
}

// widen enlarges a pipe. A user who is out of pipe memory keeps the small one.
func widen(pipe *os.File) {
	_ = fdio.With(pipe, func(fd int) error { _, err := unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, bulkPipe); return err })
}

// outlives reports whether a process still holds the output open once the grace has passed.
func (s *Shell) outlives(drained <-chan struct{}) bool {
	select {
	case <-drained:
		return false
	case <-time.After(outputGrace):
		// A slow writer also delays the end of the output.
		return !fdio.HasEvent(s.Stdout, unix.POLLHUP) || !fdio.HasEvent(s.Stderr, unix.POLLHUP)
	}
}

// lingers reports whether a process is still there once the grace has passed.
func (s *Shell) lingers() bool {
	for pause := 100 * time.Microsecond; ; pause *= 2 {
		var pids []string
		_ = fdio.With(s.Proc, func(proc int) error { pids = fdio.Guests(proc); return nil }) // fails only once closed
		if len(pids) == 0 || pause > exitGrace/2 {
			return len(pids) > 0
		}
		time.Sleep(pause)
	}
}

// refusal returns why the prelude ran nothing, if that is what happened. The command cannot
// fake it, since the prelude closes the report socket before the script starts.
func (s *Shell) refusal(exit sandbox.Exit, dir string) error {
	if exit.Code != prelude.RefusedCode {
		return nil
	}
	var reason []byte
	buf := make([]byte, 2*unix.PathMax)
	for fdio.With(s.Report, func(fd int) error {
		n, _, err := fdio.Receive(fd, buf)
		reason = append(reason, buf[:n]...)
		return err
	}) == nil {
	}
	if len(reason) == 0 {
		return nil
	}
	text := string(bytes.TrimSpace(reason))
	if _, cause, ok := strings.Cut(text, ": cd: "); ok {
		return fmt.Errorf("%w: %s", sandbox.ErrWorkingDir, cause)
	}
	return fmt.Errorf("%w: %s: %s", sandbox.ErrWorkingDir, dir, text)
}
