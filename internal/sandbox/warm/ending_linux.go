package warm

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/sandbox/fdio"
	"github.com/sluice/sluice/internal/sandbox/view"
)

// KilledCode is the exit code of a command that was cut short.
const KilledCode = 128 + int(unix.SIGKILL)

// Ending tells how a shell exited. It has a fixed size.
type Ending struct {
	Code   uint8
	Killed bool
	// Alone means that no other process was left. Without it there may or may not be one.
	Alone                          bool
	OverMemory, OverTasks, OverTmp bool
	Usage                          sandbox.Usage
}

// OwnPeak returns the caller's peak memory, which the kernel also puts down to its children.
func OwnPeak(proc int) int64 { return kibField(fdio.ReadSmall(proc, "self/status"), "VmHWM:") }

// NewEnding reads what wait4 gave. inherited is [OwnPeak] after the shell's start.
func NewEnding(status unix.WaitStatus, used *unix.Rusage, inherited int64) Ending {
	end := Ending{Code: uint8(status.ExitStatus()), Killed: status.Signal() == unix.SIGKILL}
	if status.Signaled() {
		end.Code = 128 + uint8(status.Signal())
	}
	end.Usage.CPU = time.Duration(used.Utime.Nano() + used.Stime.Nano())
	// The kernel's counts of resident pages are rough.
	if peak := int64(used.Maxrss) << 10; peak > inherited+inherited/8 { //nolint:unconvert // 32 bits on some machines
		end.Usage.PeakMemory = peak
	}
	return end
}

// ScratchFull reports whether the tmpfs mounts at dirs have reached the profile's limit together.
func ScratchFull(profile sandbox.Profile, dirs ...string) bool {
	if profile.Tmp <= 0 {
		return false
	}
	var size, files int64
	for _, dir := range dirs {
		var st unix.Statfs_t
		if unix.Statfs(dir, &st) == nil {
			size += int64(st.Blocks-st.Bfree) * int64(st.Bsize) //nolint:unconvert // 32 bits on some machines
			files += int64(st.Files - st.Ffree)
		}
	}
	return size >= profile.Tmp || files >= view.ScratchInodes(profile)
}

func (e Ending) exceeded(profile sandbox.Profile) sandbox.Limit {
	switch {
	case e.OverMemory:
		return sandbox.LimitMemory
	case e.OverTasks:
		return sandbox.LimitTasks
	case e.OverTmp:
		return sandbox.LimitTmp
	case e.Code == 128+uint8(unix.SIGXFSZ) && profile.Writes > 0:
		return sandbox.LimitWrites
	}
	return ""
}
