//go:build linux

package trial

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// belongings are the processes and cgroups that the services had when they were stopped.
type belongings struct {
	processes []process
	cgroups   []string
}

// process stays the same one if its id is used again.
type process struct {
	pid           int
	name, started string
}

// running returns the process with that id, unless it has ended.
func running(pid int) (process, bool) {
	const state, startTime = 0, 19 // counted from the field after the name
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	name, rest, _ := strings.CutLast(string(stat), ") ")
	fields := strings.Fields(rest)
	if err != nil || len(fields) <= startTime || fields[state] == "Z" {
		return process{}, false
	}
	return process{pid, name + ")", fields[startTime]}, true
}

// add notes a process with all of its descendants, and the cgroups that they hold open.
func (b *belongings) add(pid int) {
	if p, alive := running(pid); alive {
		b.processes = append(b.processes, p)
	}
	descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	for _, descriptor := range descriptors {
		if path, _ := os.Readlink(descriptor); strings.HasPrefix(path, "/sys/fs/cgroup/") && strings.HasPrefix(filepath.Base(path), "sluice-") {
			b.cgroups = append(b.cgroups, path)
		}
	}
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	for _, list := range lists {
		children, _ := os.ReadFile(list) // the thread may have ended
		for child := range strings.FieldsSeq(string(children)) {
			if id, err := strconv.Atoi(child); err == nil {
				b.add(id)
			}
		}
	}
}

// left returns those that still exist.
func (b *belongings) left() (processes, cgroups []string) {
	for _, p := range b.processes {
		if now, alive := running(p.pid); alive && now.started == p.started {
			processes = append(processes, now.name)
		}
	}
	for _, path := range b.cgroups {
		if _, err := os.Stat(path); err == nil {
			cgroups = append(cgroups, path)
		}
	}
	return processes, cgroups
}
