//go:build linux

package sandboxtest

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/sluice/sluice/internal/sandbox"
)

// WriterFunc is a function that takes output.
type WriterFunc func(p []byte) (int, error)

func (w WriterFunc) Write(p []byte) (int, error) { return w(p) }

// Tree returns a script that starts detached processes, prints a line and waits, and a
// function that reports whether any of them is alive.
func Tree() (script string, alive func() bool) {
	mark := "sluice-test-" + rand.Text()
	sleeper := `bash -c 'trap "" TERM HUP; sleep 300; :' ` + mark
	return "(setsid " + sleeper + " &); " + sleeper + " & echo begun; wait", func() bool {
		paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
		for _, path := range paths {
			if line, _ := os.ReadFile(path); strings.Contains(string(line), mark) {
				return true
			}
		}
		return false
	}
}

// Lifecycle checks how commands and sandboxes end.
func (s Suite) Lifecycle(t *testing.T) {
	// interrupted calls stop once the tree has printed its line.
	interrupted := func(ctx context.Context, t *testing.T, box sandbox.Sandbox, stop func()) (sandbox.Exit, error) {
		script, alive := Tree()
		stopped := make(chan struct{})
		exit, err := box.Run(ctx, sandbox.Command{Script: script, Dir: sandbox.WorkspaceDir, Timeout: patience,
			Stdout: WriterFunc(func(p []byte) (int, error) {
				if !alive() {
					t.Error("the running command was not found")
				}
				go func() { stop(); close(stopped) }()
				return len(p), nil
			})})
		if <-stopped; alive() {
			t.Error("a process survived")
		}
		exit.Usage = sandbox.Usage{}
		return exit, err
	}

	s.alone(t, "closing the backend", func(t *testing.T) {
		f := s.Fixture(t)
		f.Backend = s.Open(t)
		idle := f.Prepare()
		exit, err := interrupted(t.Context(), t, f.Prepare(), func() {
			if err := f.Backend.Close(); err != nil {
				t.Error(err)
			}
		})
		if err == nil && exit.Code == 0 || idle.Usable() {
			t.Errorf("got %+v, %v; usable: %t", exit, err, idle.Usable())
		}
		if _, err := f.Backend.Prepare(t.Context(), f.Spec); err == nil {
			t.Error("a closed backend prepared a sandbox")
		}
	})
	s.each(t, cases{
		"timeout": func(t *testing.T, f *Fixture) {
			script, alive := Tree()
			got := f.Writable().Run(sandbox.Command{Script: script, Timeout: time.Second})
			if want := (Result{Stdout: "begun\n", Code: 137, TimedOut: true}); got != want || alive() {
				t.Errorf("got %#v, want %#v; alive: %t", got, want, alive())
			}
		},
		"cancel": func(t *testing.T, f *Fixture) {
			ctx, cancel := context.WithCancel(t.Context())
			if exit, err := interrupted(ctx, t, f.Writable().Prepare(), cancel); err != nil || exit != (sandbox.Exit{Code: 137}) {
				t.Errorf("got %+v, %v", exit, err)
			}
			if _, err := f.Backend.Prepare(ctx, f.Spec); !errors.Is(err, context.Canceled) {
				t.Errorf("Prepare gave %v", err)
			}
		},
		"close while running": func(t *testing.T, f *Fixture) {
			box := f.Prepare()
			if exit, err := interrupted(t.Context(), t, box, func() { box.Close() }); err == nil && exit.Code == 0 {
				t.Error("the command seems to have succeeded")
			}
		},
		"processes left behind": func(t *testing.T, f *Fixture) {
			if got := f.Run(sandbox.Command{Script: "sleep 300 &>/dev/null &"}); !got.LeftBehind {
				t.Errorf("a read-only job gave %#v", got)
			}
			for _, redirect := range []string{"", "&>/dev/null"} {
				script, alive := Tree()
				script = "{ " + strings.TrimSuffix(script, "wait") + "} " + redirect
				got, err := f.RunIn(f.Writable().Prepare(), sandbox.Command{Script: script})
				if err != nil || got.Exit != (sandbox.Exit{LeftBehind: true}) || alive() {
					t.Errorf("%s\n got %#v, %v; alive: %t", script, got, err, alive())
				}
			}
		},
		"unread input and refused output": func(t *testing.T, f *Fixture) {
			exit, err := f.Prepare().Run(t.Context(), sandbox.Command{
				Script: "seq 500000", Dir: sandbox.WorkspaceDir, Timeout: patience, Stdin: rand.Reader,
				Stdout: WriterFunc(func([]byte) (int, error) { return 0, os.ErrClosed }),
			})
			if err != nil || exit != (sandbox.Exit{Usage: exit.Usage}) {
				t.Errorf("got %+v, %v", exit, err)
			}
		},
		"input that stalls or fails": func(t *testing.T, f *Fixture) {
			stalled, w := io.Pipe()
			defer w.Close()
			if got := f.Run(sandbox.Command{Script: "echo done", Stdin: stalled}); got != (Result{Stdout: "done\n"}) {
				t.Errorf("got %#v", got)
			}
			failing := io.MultiReader(strings.NewReader("part"), iotest.ErrReader(os.ErrDeadlineExceeded))
			got, err := f.RunIn(f.Prepare(), sandbox.Command{Script: "cat >/dev/null; echo whole", Stdin: failing})
			if !errors.Is(err, os.ErrDeadlineExceeded) || got.Stdout != "" {
				t.Errorf("got %#v, %v", got, err)
			}
		},
		"one use": func(t *testing.T, f *Fixture) {
			box := f.Prepare()
			if !box.Usable() {
				t.Error("a new sandbox is not usable")
			}
			_, first := f.RunIn(box, sandbox.Command{Script: "true"})
			if _, second := f.RunIn(box, sandbox.Command{Script: "true"}); first != nil || second == nil || box.Usable() {
				t.Errorf("got %v, then %v; usable: %t", first, second, box.Usable())
			}
		},
		"workspace replaced": func(t *testing.T, f *Fixture) {
			box := f.Prepare()
			if f.Must(os.Rename(f.Spec.Workspace, f.Dir("")+"/old")); box.Usable() {
				t.Error("usable without its folder")
			}
			if f.Write("file", ""); box.Usable() {
				t.Error("usable with the old folder")
			}
		},
		"bad commands": func(t *testing.T, f *Fixture) {
			for _, cmd := range []sandbox.Command{{Script: "echo \x00"}, {Env: map[string]string{"A=B": ""}}, {Env: map[string]string{"A": "\x00"}}} {
				if _, err := f.RunIn(f.Prepare(), cmd); !errors.Is(err, sandbox.ErrBadCommand) {
					t.Errorf("%+v gave %v", cmd, err)
				}
			}
		},
	})
}
