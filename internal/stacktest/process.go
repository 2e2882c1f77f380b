//go:build linux

package stacktest

import (
	"bytes"
	"cmp"
	"errors"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"
)

// Process is a program that runs beside the test, and is stopped when the test ends.
type Process struct {
	t      T
	cmd    *exec.Cmd
	exited chan struct{}

	mu     sync.Mutex
	output bytes.Buffer
}

// Launch starts cmd, and waits until its output holds ready.
func Launch(t T, cmd *exec.Cmd, ready string) *Process {
	t.Helper()
	p := &Process{t: t, cmd: cmd, exited: make(chan struct{})}
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = p, p, time.Second
	cmd.SysProcAttr = cmp.Or(cmd.SysProcAttr, &syscall.SysProcAttr{})
	cmd.SysProcAttr.Pdeathsig = syscall.SIGTERM // a test that times out runs no clean-up
	Must(t, cmd.Start())
	go func() {
		_ = cmd.Wait() // Wait reads the status
		close(p.exited)
	}()
	t.Cleanup(func() {
		p.Signal(syscall.SIGCONT)
		p.Signal(syscall.SIGTERM)
		defer time.AfterFunc(200*time.Millisecond, func() { p.Signal(syscall.SIGINT) }).Stop() // cuts a drain short
		p.Wait()
		if output := p.Output(); strings.Contains(output, "DATA RACE") || strings.Contains(output, "\npanic: ") {
			t.Fatalf("%s:\n%s", cmd, output)
		} else if t.Failed() {
			t.Logf("%s:\n%s", cmd, output[max(0, len(output)-4000):])
		}
	})
	p.Await(ready)
	return p
}

func (p *Process) Write(data []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.Write(data)
}

// Output returns stdout and stderr so far.
func (p *Process) Output() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.String()
}

// Await waits until the output holds text.
func (p *Process) Await(text string) {
	p.t.Helper()
	Eventually(p.t, "the output holds "+text, func() bool { return p.Exited() || strings.Contains(p.Output(), text) })
	if !strings.Contains(p.Output(), text) {
		p.t.Fatalf("%s exited without printing %q", p.cmd, text)
	}
}

// Pid returns the process's id.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Signal does nothing once the process has exited.
func (p *Process) Signal(signal syscall.Signal) { _ = p.cmd.Process.Signal(signal) }

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// State says how a process that has exited ended.
func (p *Process) State() string { return p.cmd.ProcessState.String() }

// Wait returns the exit status.
func (p *Process) Wait() int {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(patience):
		p.Signal(syscall.SIGQUIT)
		<-p.exited
		p.t.Fatalf("%s did not exit:\n%s", p.cmd, p.Output())
	}
	return p.cmd.ProcessState.ExitCode()
}

// Stop sends a signal and waits for the exit.
func (p *Process) Stop(signal syscall.Signal) int {
	p.t.Helper()
	p.Signal(signal)
	return p.Wait()
}

// Output is what a finished program printed, and its exit status.
type Output struct {
	Stdout, Stderr string
	Code           int
}

// Capture runs cmd to its end.
func Capture(t T, cmd *exec.Cmd) Output {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	Must(t, cmd.Start())
	defer time.AfterFunc(3*patience, func() { _ = cmd.Process.Signal(syscall.SIGQUIT) }).Stop()
	err := cmd.Wait()
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		Must(t, err)
	}
	if strings.Contains(stderr.String(), "DATA RACE") {
		t.Fatalf("%s:\n%s", cmd, &stderr)
	}
	return Output{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// Succeed runs cmd, which must exit with 0, and returns its stdout.
func Succeed(t T, cmd *exec.Cmd) string {
	t.Helper()
	output := Capture(t, cmd)
	if output.Code != 0 {
		t.Fatalf("%s exited with %d:\n%s%s", cmd, output.Code, output.Stdout, output.Stderr)
	}
	return output.Stdout
}
