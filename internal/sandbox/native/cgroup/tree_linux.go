// Package cgroup bounds the memory, CPU and tasks of sandboxes, on cgroup v1, v2 or a mix.
//
// Everything is made below the worker's own cgroup, so that limits on the worker also hold
// for its jobs.
package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/sandbox/pathset"
)

// The controllers in use.
const (
	Memory = "memory"
	CPU    = "cpu"
	Pids   = "pids"
)

const (
	treePrefix = "sluice-jobs-"
	// workerLeaf holds the worker on v2, where a cgroup with processes cannot limit its children.
	workerLeaf = "sluice-worker"
)

// Hierarchy is a folder under which job cgroups are made.
type Hierarchy struct {
	Dir         string
	V2          bool
	Controllers []string
}

// Tree is one worker's folder in each hierarchy that it can use.
type Tree struct {
	Hierarchies []Hierarchy
	// Missing says why a controller cannot be used.
	Missing map[string]error

	// locks tell other workers that the folders are in use.
	locks []*os.File
}

// Open makes the folders, and removes those that dead workers left.
func Open() *Tree {
	t := &Tree{Missing: map[string]error{}}
	for _, controller := range []string{Memory, CPU, Pids} {
		t.Missing[controller] = fmt.Errorf("the %s controller is not mounted", controller)
	}
	membership, _ := os.ReadFile("/proc/self/cgroup")
	mounts, _ := os.ReadFile("/proc/self/mountinfo")
	for _, own := range locate(string(membership), string(mounts)) {
		if err := t.add(own); err != nil {
			for _, controller := range own.Controllers {
				t.Missing[controller] = err
			}
		}
	}
	return t
}

// locate returns this process's cgroup in each hierarchy that has, or on v2 may have, a
// controller in use.
func locate(membership, mounts string) []Hierarchy {
	var found []Hierarchy
	unclaimed := []string{Memory, CPU, Pids}
	// The kernel lists v2 last, so it is left with what no v1 hierarchy has.
	for line := range strings.Lines(membership) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3)
		if len(fields) != 3 {
			continue
		}
		own := Hierarchy{V2: fields[1] == ""}
		unclaimed = slices.DeleteFunc(unclaimed, func(controller string) bool {
			here := own.V2 || slices.Contains(strings.Split(fields[1], ","), controller)
			if here {
				own.Controllers = append(own.Controllers, controller)
			}
			return here
		})
		if own.Controllers == nil {
			continue
		}
		for mount := range strings.Lines(mounts) {
			left, right, _ := strings.Cut(mount, " - ")
			place, kind := strings.Fields(left), strings.Fields(right)
			if len(place) < 5 || len(kind) < 3 || !pathset.Within(fields[2], place[3]) {
				continue
			}
			if own.V2 && kind[0] == "cgroup2" || kind[0] == "cgroup" && !own.V2 && slices.Contains(strings.Split(kind[2], ","), own.Controllers[0]) {
				own.Dir = filepath.Join(place[4], strings.TrimPrefix(fields[2], place[3]))
				found = append(found, own)
				break
			}
		}
	}
	return found
}

func (t *Tree) add(h Hierarchy) (err error) {
	if h.V2 {
		if h, err = t.delegate(h); err != nil || len(h.Controllers) == 0 {
			return err
		}
	}
	sweep(h.Dir)
	lock, err := makeLocked(h.Dir)
	if err != nil {
		return err
	}
	h.Dir = lock.Name()
	if h.V2 {
		if err := enable(h); err != nil {
			return errors.Join(err, os.Remove(h.Dir), lock.Close())
		}
	}
	t.Hierarchies, t.locks = append(t.Hierarchies, h), append(t.locks, lock)
	for _, controller := range h.Controllers {
		delete(t.Missing, controller)
	}
	return nil
}

// delegate enables the controllers below the worker's v2 cgroup, moving the worker to a leaf
// if it must. It moves no other process.
func (t *Tree) delegate(h Hierarchy) (Hierarchy, error) {
	if filepath.Base(h.Dir) == workerLeaf {
		h.Dir = filepath.Dir(h.Dir)
	}
	offered, err := os.ReadFile(h.Dir + "/cgroup.controllers")
	if err != nil {
		return h, err
	}
	h.Controllers = slices.DeleteFunc(slices.Clone(h.Controllers), func(controller string) bool {
		t.Missing[controller] = fmt.Errorf("the %s controller is not delegated to %s", controller, h.Dir)
		return !slices.Contains(strings.Fields(string(offered)), controller)
	})
	if len(h.Controllers) == 0 {
		return h, nil
	}
	// Only the root cgroup has no type, and only it may hold processes beside limited children.
	if _, err := os.Stat(h.Dir + "/cgroup.type"); err == nil {
		if err := vacate(h.Dir); err != nil {
			return h, err
		}
	}
	return h, enable(h)
}

func vacate(dir string) error {
	procs, err := os.ReadFile(dir + "/cgroup.procs")
	if err != nil || len(procs) == 0 {
		return err
	}
	self := strconv.Itoa(os.Getpid())
	if strings.TrimSpace(string(procs)) != self {
		return fmt.Errorf("other processes share the cgroup %s", dir)
	}
	leaf := filepath.Join(dir, workerLeaf)
	if err := os.MkdirAll(leaf, 0o755); err != nil {
		return err
	}
	return write(leaf, "cgroup.procs", self)
}

func enable(h Hierarchy) error {
	return write(h.Dir, "cgroup.subtree_control", "+"+strings.Join(h.Controllers, " +"))
}

func makeLocked(parent string) (*os.File, error) {
	for {
		dir, err := os.MkdirTemp(parent, treePrefix)
		if err != nil {
			return nil, err
		}
		// Another worker's sweep can take the folder before it is locked.
		lock, err := tryLock(dir)
		if !errors.Is(err, os.ErrNotExist) && !errors.Is(err, unix.EWOULDBLOCK) {
			return lock, err
		}
	}
}

func tryLock(dir string) (*os.File, error) {
	lock, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err = unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); err == nil {
		_, err = os.Stat(dir)
	}
	if err != nil {
		lock.Close()
		return nil, err
	}
	return lock, nil
}

func sweep(parent string) {
	for _, dir := range children(parent, treePrefix) {
		if lock, err := tryLock(dir); err == nil {
			_ = remove(dir) // one that is still busy waits for the next sweep
			lock.Close()
		}
	}
}

func children(dir, prefix string) []string {
	var dirs []string
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.IsDir() && strings.HasPrefix(entry.Name(), prefix) {
			dirs = append(dirs, filepath.Join(dir, entry.Name()))
		}
	}
	return dirs
}

func remove(dir string) error {
	var err error
	for _, child := range children(dir, "") {
		err = errors.Join(err, os.Remove(child))
	}
	return errors.Join(err, os.Remove(dir))
}

// Close removes every cgroup of the tree. Their processes must have ended.
func (t *Tree) Close() error {
	var err error
	for _, lock := range t.locks {
		err = errors.Join(err, remove(lock.Name()), lock.Close())
	}
	t.locks = nil
	return err
}

// Find returns the hierarchy that has a controller.
func Find(hierarchies []Hierarchy, controller string) (Hierarchy, bool) {
	for _, h := range hierarchies {
		if slices.Contains(h.Controllers, controller) {
			return h, true
		}
	}
	return Hierarchy{}, false
}

// write sets a control file, which must exist.
func write(dir, name, value string) error {
	file, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteString(value)
	return errors.Join(err, file.Close())
}
