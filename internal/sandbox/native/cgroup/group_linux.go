package cgroup

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	// maxIdle bounds the empty groups kept for reuse.
	maxIdle = 64
	// cpuPeriod is the kernel's default period, and minQuota its least quota, in microseconds.
	cpuPeriod = 100_000
	minQuota  = 1000
)

// Limits are a group's bounds. Zero is no bound.
type Limits struct {
	Memory int64
	CPU    float64
	Tasks  int
}

// Group is the cgroups of one sandbox.
type Group struct {
	// Tasks are the open v1 task lists. A thread joins by writing 0 to each, which, unlike
	// moving a process, takes no lock that the whole machine shares.
	Tasks []int
	// DirFD is the open v2 folder, for CLONE_INTO_CGROUP, or 0.
	DirFD int

	limits          Limits
	dirs            []string
	kills, refusals counter
	// population is the open pids.current, or 0.
	population int
}

// Pool hands out groups. Making and removing them is slow, so emptied ones are used again.
type Pool struct {
	Hierarchies []Hierarchy

	mu   sync.Mutex
	idle []*Group
}

// Get returns an empty group that enforces those limits for which there is a controller.
func (p *Pool) Get(limits Limits) (*Group, error) {
	if g := p.takeIdle(limits); g != nil {
		g.Exceeded() // forget the last job
		return g, nil
	}
	g := &Group{limits: limits}
	for _, h := range p.Hierarchies {
		if err := g.extend(h); err != nil {
			g.remove()
			return nil, fmt.Errorf("set up cgroup: %w", err)
		}
	}
	return g, nil
}

func (p *Pool) takeIdle(limits Limits) *Group {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, g := range slices.Backward(p.idle) {
		if g.limits == limits {
			p.idle = slices.Delete(p.idle, i, i+1)
			return g
		}
	}
	return nil
}

// Put takes back a group whose processes have all been reaped.
func (p *Pool) Put(g *Group) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.idle = append(p.idle, g); len(p.idle) > maxIdle {
		p.idle[0].remove()
		p.idle = slices.Delete(p.idle, 0, 1)
	}
}

// setting is a value for a control file. Swap files are optional: they are absent where the
// kernel does not account for swap.
type setting struct {
	file, value string
	optional    bool
}

func (l Limits) settings(controller string, v2 bool) []setting {
	memory, quota := strconv.FormatInt(l.Memory, 10), strconv.Itoa(max(int(l.CPU*cpuPeriod), minQuota))
	switch {
	case controller == Memory && l.Memory > 0 && v2:
		return []setting{{"memory.max", memory, false}, {"memory.swap.max", "0", true}}
	case controller == Memory && l.Memory > 0:
		return []setting{{"memory.limit_in_bytes", memory, false}, {"memory.memsw.limit_in_bytes", memory, true},
			{"memory.swappiness", "0", true}, {"memory.oom_control", "0", false}}
	case controller == CPU && l.CPU > 0 && v2:
		return []setting{{"cpu.max", quota, false}}
	case controller == CPU && l.CPU > 0:
		return []setting{{"cpu.cfs_quota_us", quota, false}}
	case controller == Pids && l.Tasks > 0:
		return []setting{{"pids.max", strconv.Itoa(l.Tasks), false}}
	}
	return nil
}

// extend adds the group's cgroup in one hierarchy, if a limit needs it.
func (g *Group) extend(h Hierarchy) error {
	var settings []setting
	for _, controller := range h.Controllers {
		settings = append(settings, g.limits.settings(controller, h.V2)...)
	}
	if settings == nil {
		return nil
	}
	dir, err := os.MkdirTemp(h.Dir, "job-")
	if err != nil {
		return err
	}
	g.dirs = append(g.dirs, dir)
	open := func(name string, flags int) int {
		fd, openErr := unix.Open(dir+"/"+name, flags|unix.O_CLOEXEC, 0)
		if openErr != nil {
			err = errors.Join(err, &os.PathError{Op: "open", Path: dir + "/" + name, Err: openErr})
			return 0
		}
		return fd
	}
	for _, s := range settings {
		if err := write(dir, s.file, s.value); err != nil && (!s.optional || !errors.Is(err, os.ErrNotExist)) {
			return err
		}
		switch s.file {
		case "memory.max":
			g.kills.fd = open("memory.events", unix.O_RDONLY)
		case "memory.oom_control":
			g.kills.fd = open(s.file, unix.O_RDONLY)
		case "pids.max":
			g.refusals.fd, g.population = open("pids.events", unix.O_RDONLY), open("pids.current", unix.O_RDONLY)
		}
	}
	if h.V2 {
		g.DirFD = open(".", unix.O_RDONLY)
	} else {
		g.Tasks = append(g.Tasks, open("tasks", unix.O_WRONLY))
	}
	return err
}

// OfContainer returns the group of the container that this process is in, for Exceeded alone.
func OfContainer() *Group {
	first := func(names ...string) counter {
		for _, name := range names {
			if fd, err := unix.Open("/sys/fs/cgroup/"+name, unix.O_RDONLY|unix.O_CLOEXEC, 0); err == nil {
				return counter{fd: fd}
			}
		}
		return counter{}
	}
	g := &Group{kills: first("memory.events", "memory/memory.oom_control"), refusals: first("pids.events", "pids/pids.events")}
	g.Exceeded() // forget the start
	return g
}

// Exceeded reports which limits were hit since it was last called.
func (g *Group) Exceeded() (memory, tasks bool) {
	return g.kills.rose("oom_kill "), g.refusals.rose("max ")
}

// Empty reports whether the group is known to hold no process.
func (g *Group) Empty() bool {
	if g.population == 0 {
		return false
	}
	var count [2]byte
	_, err := unix.Pread(g.population, count[:], 0)
	return err == nil && string(count[:]) == "0\n"
}

func (g *Group) remove() {
	for _, fd := range append(g.Tasks, g.DirFD, g.kills.fd, g.refusals.fd, g.population) {
		if fd != 0 {
			unix.Close(fd)
		}
	}
	for _, dir := range g.dirs {
		_ = unix.Rmdir(dir) // Tree.Close tries again and reports
	}
}

// counter follows one line of an events file.
type counter struct {
	fd   int
	last string
}

func (c *counter) rose(key string) bool {
	if c.fd == 0 {
		return false
	}
	var buf [512]byte
	n, err := unix.Pread(c.fd, buf[:], 0)
	if err != nil {
		return false
	}
	for line := range bytes.Lines(buf[:n]) {
		if value, ok := bytes.CutPrefix(line, []byte(key)); ok && string(value) != c.last {
			c.last = string(value)
			return c.last != "0\n"
		}
	}
	return false
}
