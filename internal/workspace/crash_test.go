//go:build linux

package workspace

import (
	"errors"
	"os"
	"runtime"
	"slices"
	"testing"
	"unsafe"

	"github.com/sluice/sluice/internal/testenv"
	"golang.org/x/sys/unix"
)

const (
	crashSetup = `mkdir -p gone/sub ro kept; echo 1 > gone/sub/f; echo 2 > edit; echo 3 > ro/f; echo 4 > swap
		echo 5 > linked; ln linked kept/link; chmod 555 ro gone`
	crashScript = `rm -r gone swap linked; echo two > edit; echo three > ro/f; mkdir -p swap/in; echo x > swap/in/f
		chmod 500 swap/in; ln -s edit link; chmod 700 kept`
)

// victim commits a held job as a worker would, with a file for the ledger's compare-and-set.
func victim(dir, state string) error {
	w, err := Open(dir, state, Options{})
	if err != nil {
		return err
	}
	txn, err := w.Held(w.HeldJobs()[0])
	if err != nil {
		return err
	}
	unix.Getppid() // tells the tracer to start counting
	if err := txn.Prepare(); err != nil {
		return err
	}
	if err := errors.Join(os.Mkdir(state+"/committing", 0o700), txn.Apply()); err != nil {
		return err
	}
	txn.Finish()
	return nil
}

// killVictim sends SIGKILL at the start of the victim's nth system call that changes something.
// It reports false if the victim finished first.
func killVictim(f *fixture, nth int) bool {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	cmd := inRole("victim", f.dir, f.state)
	cmd.SysProcAttr.Ptrace, cmd.Stderr = true, os.Stderr
	if err := cmd.Start(); err != nil {
		testenv.Unavailable(f, "no ptrace: "+err.Error())
	}
	defer func() { _ = cmd.Process.Release() }()
	changing := []uint64{
		unix.SYS_RENAMEAT2, unix.SYS_MKDIRAT, unix.SYS_UNLINKAT, unix.SYS_SYMLINKAT, unix.SYS_LINKAT,
		unix.SYS_PWRITE64, unix.SYS_FCHMOD, unix.SYS_FCHMODAT, unix.SYS_UTIMENSAT, unix.SYS_FDATASYNC,
	}
	pid, counting := cmd.Process.Pid, false
	for first := true; ; first = false {
		var status unix.WaitStatus
		if _, err := unix.Wait4(pid, &status, 0, nil); errors.Is(err, unix.EINTR) {
			continue
		} else if err != nil || status.Exited() || status.Signaled() {
			check(f, err)
			equal(f, status.Signal() == unix.SIGKILL || status.ExitStatus() == 0, true)
			return status.Signaled()
		}
		signal := status.StopSignal()
		if first {
			check(f, unix.PtraceSetOptions(pid, unix.PTRACE_O_TRACESYSGOOD|unix.PTRACE_O_EXITKILL))
		}
		var call struct {
			op     uint8
			_      [23]byte
			number uint64
		}
		if signal&^0x80 == unix.SIGTRAP {
			signal = 0
			_, _, _ = unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_GET_SYSCALL_INFO, uintptr(pid), unsafe.Sizeof(call), uintptr(unsafe.Pointer(&call)), 0, 0)
		}
		if call.op == unix.PTRACE_SYSCALL_INFO_ENTRY {
			counting = counting || call.number == unix.SYS_GETPPID
			if counting && slices.Contains(changing, call.number) {
				if nth--; nth == 0 {
					check(f, unix.Kill(pid, unix.SIGKILL))
					continue
				}
			}
		}
		_ = unix.PtraceSyscall(pid, int(signal)) // it may be exiting
	}
}

func TestKillAtEveryPointLeavesAllOrNothing(t *testing.T) {
	t.Parallel()
	eachLayout(t, func(t *testing.T, where layout) {
		t.Parallel()
		where.both = "64m" // a kill loses no cache, so a disk would only be slower
		f := newFixture(t, where, crashSetup)
		first := f.snapshot()
		plain := f.plainCopy("plain")
		f.ask(request{Dir: plain, Script: crashScript})
		whole := f.snapshotOf(plain).roughly()
		halfDone, stride := 0, 5
		if *thorough {
			stride = 1
		}
		for nth, killed := 1, true; killed; nth += stride {
			r := f.begin().command(crashScript)
			txn := r.stage()
			check(t, txn.Hold())
			r.end()
			check(t, f.Close())
			killed = killVictim(f, nth)
			committing := os.Remove(f.state+"/committing") == nil
			if now := f.snapshot().roughly(); committing && now.differences(whole) != "" && now.differences(first.roughly()) != "" {
				halfDone++
			}
			f.reopen()
			if held, err := f.Held(txn.Job()); err == nil {
				check(t, held.Keep())
			}
			for _, pending := range f.Pending() {
				if committing {
					check(t, errors.Join(pending.Apply(), pending.Apply()))
					equal(t, len(pending.Skipped()), 0)
					pending.Finish()
				} else {
					check(t, pending.Keep())
				}
			}
			if committing {
				sameTree(t, f.snapshot().roughly(), whole)
				f.undo(txn, false)
			}
			// Adding or removing the staging folder and putting the root's time back are two calls.
			f.person("ln -f kept/link linked 2>/dev/null || :; touch -r kept .")
			sameTree(t, f.snapshot(), first)
			equal(t, len(f.Pending()), 0)
		}
		if halfDone*stride < 5 {
			t.Fatalf("only %d kills landed inside Apply", halfDone)
		}
	})
}
