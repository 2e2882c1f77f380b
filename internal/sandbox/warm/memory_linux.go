package warm

import (
	"bytes"
	"strconv"
	"time"

	"github.com/sluice/sluice/internal/sandbox/fdio"
)

// PollInterval is how often a limit is looked at that the kernel does not hold.
const PollInterval = 50 * time.Millisecond

// pollMemory holds the memory limit where no cgroup does. An address-space rlimit is no
// substitute: Go, Node and Java reserve far more than they use. The function that it returns
// stops polling, and reports whether the sandbox was killed.
func (s *Shell) pollMemory(keeper Keeper) (stop func() bool) {
	limit := s.Plan.Spec.Profile.Memory
	if !s.PollMemory || limit <= 0 {
		return func() bool { return false }
	}
	done, killed := make(chan struct{}), make(chan bool, 1)
	go func() {
		defer close(killed)
		for tick := time.Tick(PollInterval); ; {
			select {
			case <-done:
				return
			case <-tick:
			}
			// The first sum is cheap, but counts pages shared after a fork several times.
			if s.sumMemory("status", "RssAnon:", "RssShmem:") > limit && s.sumMemory("smaps_rollup", "Pss_Anon:", "Pss_Shmem:") > limit {
				keeper.Kill()
				killed <- true
				return
			}
		}
	}()
	return func() bool {
		close(done)
		return <-killed
	}
}

// sumMemory adds up lines, which count KiB, of one file of every process of the command.
func (s *Shell) sumMemory(file string, keys ...string) (total int64) {
	// This fails only once the sandbox is closed.
	_ = fdio.With(s.Proc, func(proc int) error {
		for _, name := range fdio.Guests(proc) {
			text := fdio.ReadSmall(proc, name+"/"+file)
			for _, key := range keys {
				total += kibField(text, key)
			}
		}
		return nil
	})
	return total
}

// kibField returns, in bytes, a line of a /proc file that counts KiB.
func kibField(text []byte, key string) int64 {
	_, rest, _ := bytes.Cut(text, []byte("\n"+key))
	number, _, _ := bytes.Cut(rest, []byte("kB"))
	kib, _ := strconv.ParseInt(string(bytes.TrimSpace(number)), 10, 64)
	return kib << 10
}
