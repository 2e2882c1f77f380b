// Package confine holds the restrictions that a shell gets in every backend.
package confine

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/sandbox"
)

// maxOpenFiles caps the soft limit, which Go has raised to the hard one. Some programs close every
// possible descriptor when they start.
const maxOpenFiles = 65536

// Rlimits returns a shell's resource limits. countTasks is for a shell that has no cgroup to bound
// its tasks, but a user namespace, in which they are counted apart from the user's others.
func Rlimits(profile sandbox.Profile, countTasks bool) (map[int]*unix.Rlimit, error) {
	// A core limit of 1 also keeps the kernel from starting the host's crash handler.
	bounds := map[int]uint64{unix.RLIMIT_CORE: 1, unix.RLIMIT_NOFILE: maxOpenFiles}
	if profile.Writes > 0 {
		bounds[unix.RLIMIT_FSIZE] = uint64(profile.Writes)
	}
	if countTasks && profile.Tasks > 0 {
		bounds[unix.RLIMIT_NPROC] = uint64(profile.Tasks)
	}
	limits := map[int]*unix.Rlimit{}
	for resource, bound := range bounds {
		limit := new(unix.Rlimit)
		if err := unix.Getrlimit(resource, limit); err != nil {
			return nil, os.NewSyscallError("getrlimit", err)
		}
		if limit.Cur = min(limit.Max, bound); resource != unix.RLIMIT_NOFILE {
			limit.Max = limit.Cur
		}
		limits[resource] = limit
	}
	return limits, nil
}

// PinCPUs stands in for a cgroup: it confines the calling thread, and so its next child, to as many
// of its CPUs as the profile allows.
func PinCPUs(profile sandbox.Profile) error {
	n := int(math.Ceil(profile.CPU))
	if n <= 0 {
		return nil
	}
	var allowed, chosen unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return os.NewSyscallError("sched_getaffinity", err)
	}
	count := allowed.Count()
	if n >= count {
		return nil
	}
	first := rand.N(count)
	for cpu, rank := 0, 0; rank < count; cpu++ {
		if allowed.IsSet(cpu) {
			if (rank+first)%count < n {
				chosen.Set(cpu)
			}
			rank++
		}
	}
	return os.NewSyscallError("sched_setaffinity", unix.SchedSetaffinity(0, &chosen))
}

// WithoutCgroup says how memory, CPU or tasks are held where no cgroup does it. why tells what is
// missing, and how to get it.
func WithoutCgroup(limit sandbox.Limit, why string) sandbox.Enforcement {
	switch {
	case limit == sandbox.LimitMemory:
		return sandbox.Enforcement{Limit: limit, By: "polling", Fix: "a command can exceed the limit between two polls, since " + why}
	case limit == sandbox.LimitCPU:
		return sandbox.Enforcement{Limit: limit, By: "CPU affinity", Fix: "the limit is rounded up to whole cores and a command can lift it, since " + why}
	case !kernelAtLeast(5, 14):
		return sandbox.Enforcement{Limit: limit, By: "RLIMIT_NPROC", Fix: "the user's other processes count too, since " + why}
	}
	return sandbox.Enforcement{Limit: limit, By: "RLIMIT_NPROC"}
}

func kernelAtLeast(major, minor int) bool {
	var name unix.Utsname
	version := make([]int, 2)
	if unix.Uname(&name) == nil {
		_, _ = fmt.Sscanf(unix.ByteSliceToString(name.Release[:]), "%d.%d", &version[0], &version[1])
	}
	return slices.Compare(version, []int{major, minor}) >= 0
}
