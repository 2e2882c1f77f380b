// Package rawproc starts a process that runs a fixed list of system calls.
//
// The child shares the caller's memory until it execs, so no page table is copied, and it
// runs no Go code and uses no stack. That makes it far cheaper than a fork or a second Go
// runtime, and allows steps between clone and exec that os/exec has no field for.
package rawproc

import (
	"fmt"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// call is read by the assembly, which stores errno and exits if the call fails.
type call struct {
	trap  uintptr
	args  [6]uintptr
	errno uintptr
}

// cloneArgs is the kernel's struct clone_args.
type cloneArgs struct {
	flags, pidFD uint64
	_            [8]uint64 // no thread ids, exit signal, stack or TLS
	cgroup       uint64
}

// Process is a list of calls and, after Start, the child that runs them. The child reads the
// Process, so a started one must be kept until Wait has returned.
type Process struct {
	// PID and FD, a pidfd, are set by Start.
	PID int
	FD  int32
	// Usage is set by Wait.
	Usage unix.Rusage

	calls  []call
	names  []string
	pinned []unsafe.Pointer
	reaped bool
}

// Add appends a call. The name appears in errors.
func (p *Process) Add(name string, trap uintptr, args ...uintptr) {
	c := call{trap: trap}
	copy(c.args[:], args)
	p.calls = append(p.calls, c)
	p.names = append(p.names, name)
}

// Pointer returns the address of value, which stays valid as long as p.
func (p *Process) Pointer[T any](value *T) uintptr {
	p.pinned = append(p.pinned, unsafe.Pointer(value))
	return uintptr(unsafe.Pointer(value))
}

// String returns the address of a C string.
func (p *Process) String(text string) uintptr {
	return p.Pointer(&append([]byte(text), 0)[0])
}

// Strings returns the address of a list such as argv.
func (p *Process) Strings(texts ...string) uintptr {
	list := make([]uintptr, len(texts)+1)
	for i, text := range texts {
		list[i] = p.String(text)
	}
	return p.Pointer(&list[0])
}

// Start clones the calling thread, with its namespaces and credentials, and default signal
// handlers. cgroupFD counts only if flags has CLONE_INTO_CGROUP.
func (p *Process) Start(flags uint64, cgroupFD int) error {
	p.Add("exit", unix.SYS_EXIT_GROUP, 0)
	args := cloneArgs{
		flags: flags | unix.CLONE_VM | unix.CLONE_CLEAR_SIGHAND | unix.CLONE_PIDFD,
		pidFD: uint64(p.Pointer(&p.FD)),
	}
	if flags&unix.CLONE_INTO_CGROUP != 0 {
		args.cgroup = uint64(cgroupFD)
	}
	result := clone(&args, unsafe.Sizeof(args), &p.calls[0])
	if result < 0 {
		return fmt.Errorf("clone3: %w", syscall.Errno(-result))
	}
	p.PID = result
	return nil
}

// Err returns the call that failed, if any has so far.
func (p *Process) Err() error {
	for i, c := range p.calls {
		if c.errno != 0 {
			return fmt.Errorf("%s: %w", p.names[i], syscall.Errno(c.errno))
		}
	}
	return nil
}

// Running reports whether the child was started and has not been waited for.
func (p *Process) Running() bool { return p.PID != 0 && !p.reaped }

// Kill sends SIGKILL to a running child.
func (p *Process) Kill() {
	if p.Running() {
		_ = unix.PidfdSendSignal(int(p.FD), unix.SIGKILL, nil, 0) // fails only if it has ended
	}
}

// Wait reaps a running child and closes FD.
func (p *Process) Wait() (status unix.WaitStatus) {
	if !p.Running() {
		return 0
	}
	for {
		if _, err := unix.Wait4(p.PID, &status, unix.WALL, &p.Usage); err != unix.EINTR {
			break
		}
	}
	p.reaped = true
	unix.Close(int(p.FD))
	runtime.KeepAlive(p)
	return status
}
