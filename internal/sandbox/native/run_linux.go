package native

import (
	"bytes"
	"cmp"
	"context"
	"errors"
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
	"github.com/sluice/sluice/internal/sandbox/guest"
	"github.com/sluice/sluice/internal/sandbox/portal"
	"github.com/sluice/sluice/internal/sandbox/prelude"
)

const (
	// outputGrace is how long processes that outlive the shell may go on writing its output,
	// as the tee in `cmd > >(tee log)` must.
	outputGrace = 250 * time.Millisecond

	// A stream is read in small pieces until it has passed bulkAfter bytes.
	smallRead = 32 << 10
	bulkRead  = 256 << 10
	bulkAfter = 1 << 20
	bulkPipe  = 1 << 20
)

var readBuffers = sync.Pool{New: func() any { return new([smallRead]byte) }}

// Run hands the command to the waiting shell. A Timeout of 0 is no limit, and an empty Dir is
// the workspace.
func (s *box) Run(ctx context.Context, cmd sandbox.Command) (sandbox.Exit, error) {
	if s.used.Swap(true) {
		return sandbox.Exit{}, errors.New("the sandbox was already used or closed")
	}
	if ctx.Err() != nil {
		return sandbox.Exit{Code: 128 + int(unix.SIGKILL)}, nil
	}
	text, err := s.prelude(cmd)
	if err != nil {
		return sandbox.Exit{}, err
	}
	if len(cmd.Portals) > 0 {
		stop, err := portal.Serve(cmd.Portals, s.listen)
		if err != nil {
			return sandbox.Exit{}, err
		}
		defer stop()
	}
	started := time.Now()
	if cmd.Timeout > 0 {
		if err := s.setTimer(cmd.Timeout); err != nil {
			return sandbox.Exit{}, fmt.Errorf("set the timeout: %w", err)
		}
	}
	defer context.AfterFunc(ctx, s.kill)()
	feed(s.files[fdPrelude], text)

	var feeding sync.WaitGroup
	if len(cmd.Stdin) > 0 {
		feeding.Go(func() { feed(s.files[fdStdin], cmd.Stdin) })
		defer feeding.Wait()
		defer s.files[fdStdin].Close()
	}
	drained := make(chan struct{})
	var streams atomic.Int32
	streams.Store(2)
	for pipe, w := range map[*os.File]io.Writer{s.files[fdStdout]: cmd.Stdout, s.files[fdStderr]: cmd.Stderr} {
		go func() {
			if drain(pipe, w); streams.Add(-1) == 0 {
				close(drained)
			}
		}()
	}
	stopPolling := s.pollMemory()

	var end ending
	// A short read means that Close took the ending.
	if n, readErr := s.zygote.Read(end[:]); n < len(end) {
		err = cmp.Or(readErr, io.ErrUnexpectedEOF)
	}
	elapsed := time.Since(started)
	if stopPolling() {
		end[1] |= endedOverMemory
	}
	exit := sandbox.Exit{
		Code:       int(end[0]),
		TimedOut:   end[1]&endedByKill != 0 && cmd.Timeout > 0 && elapsed >= cmd.Timeout,
		Exceeded:   s.exceeded(end),
		LeftBehind: err == nil && s.outlives(drained),
		Usage:      end.usage(),
	}
	if end[1]&endedAlone == 0 {
		s.kill()
		if err == nil && (s.Spec.Upper != "" || s.Spec.Cache != "") {
			_, err = s.zygote.Read(make([]byte, 1))
		}
	}
	<-drained
	if err != nil {
		return sandbox.Exit{}, fmt.Errorf("the sandbox was destroyed while its command ran: %w", err)
	}
	return exit, s.refusal(exit, cmd.Dir)
}

func (s *box) prelude(cmd sandbox.Command) ([]byte, error) {
	env := map[string]string{"PATH": s.path, "EMAIL": guest.Email(cmd.Env["SLUICE_AGENT"])}
	maps.Copy(env, cmd.Env)
	cmd.Env, cmd.Dir = env, cmp.Or(cmd.Dir, sandbox.WorkspaceDir)
	shell := prelude.Shell{
		Path:  s.backend.config.Bash,
		Roots: []string{sandbox.WorkspaceDir, sandbox.TmpDir},
		Overwrite: func(argument []byte) bool {
			if s.argument == 0 {
				return false
			}
			_, err := s.files[fdMemory].WriteAt(argument, s.argument)
			return err == nil
		},
	}
	if s.Alias != "" {
		shell.Roots = append(shell.Roots, s.Alias)
	}
	return shell.Build(cmd)
}

// feed writes data and closes the pipe. A reader that has gone is no error: the exit tells.
func feed(pipe *os.File, data []byte) {
	_, _ = pipe.Write(data)
	pipe.Close()
}

// drain reads a pipe to its end, even after w has failed, so that the command never blocks.
func drain(pipe *os.File, w io.Writer) {
	small := readBuffers.Get().(*[smallRead]byte)
	defer readBuffers.Put(small)
	buf, total := small[:], 0
	for {
		n, err := pipe.Read(buf)
		if err != nil {
			return
		}
		if w != nil {
			if _, err := w.Write(buf[:n]); err != nil {
				w = nil
			}
		}
		if len(buf) == smallRead {
			if total += n; total > bulkAfter {
				buf = make([]byte, bulkRead)
				// A user who is out of pipe memory keeps the small pipe.
				_ = withFD(pipe, func(fd int) error { _, err := unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, bulkPipe); return err })
			}
		}
	}
}

// outlives reports whether a process still holds the output open once the grace has passed.
func (s *box) outlives(drained <-chan struct{}) bool {
	select {
	case <-drained:
		return false
	case <-time.After(outputGrace):
		// A slow writer also delays the end of the output.
		return !hasEvent(s.files[fdStdout], unix.POLLHUP) || !hasEvent(s.files[fdStderr], unix.POLLHUP)
	}
}

func (s *box) exceeded(end ending) sandbox.Limit {
	switch {
	case end[1]&endedOverMemory != 0:
		return sandbox.LimitMemory
	case end[1]&endedOverTasks != 0:
		return sandbox.LimitTasks
	case end[1]&endedOverTmp != 0:
		return sandbox.LimitTmp
	case end[0] == 128+byte(unix.SIGXFSZ) && s.Spec.Profile.Writes > 0:
		return sandbox.LimitWrites
	}
	return ""
}

// refusal returns why the prelude ran nothing, if that is what happened. The command cannot
// fake it, since the prelude closes the report socket before the script starts.
func (s *box) refusal(exit sandbox.Exit, dir string) error {
	if exit.Code != prelude.RefusedCode {
		return nil
	}
	var reason []byte
	buf := make([]byte, 2*unix.PathMax)
	for withFD(s.files[fdReport], func(fd int) error {
		n, _, err := receiveBytes(fd, buf)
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
