//go:build linux

package workspace

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// A mountWatch saves reading the mount table while it stays the same.
type mountWatch struct {
	mu    sync.Mutex
	fd    int
	clean bool
}

// CheckMounts fails if something is mounted below the workspace, which an overlay would not
// show, or if its path no longer leads to the folder that was locked.
func (w *Workspace) CheckMounts() error {
	now, err := statAt(unix.AT_FDCWD, w.dir)
	if err != nil || now.ino != w.rootInfo.ino || now.dev != w.rootInfo.dev {
		return fmt.Errorf("the folder %s was moved, removed or replaced; restart the worker to serve it again", w.dir)
	}
	m := &w.mounts
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.fd < 0 {
		if m.fd, err = unix.Open("/proc/self/mountinfo", unix.O_RDONLY|unix.O_CLOEXEC, 0); err != nil {
			return os.NewSyscallError("open the mount table", err)
		}
	}
	if changed, err := unix.Poll([]unix.PollFd{{Fd: int32(m.fd), Events: unix.POLLPRI}}, 0); m.clean && changed == 0 && err == nil {
		return nil
	}
	m.clean = false
	mounts, err := mountinfo.GetMounts(nil)
	if err != nil {
		return err
	}
	for _, mount := range mounts {
		if path, ok := relative(w.dir, mount.Mountpoint); ok && !w.hides(path) {
			return fmt.Errorf("%s is a mount below the workspace; unmount it, or use a folder without mounts", mount.Mountpoint)
		}
	}
	m.clean = true
	return nil
}

// relative cuts dir from a path that lies strictly under it.
func relative(dir, path string) (string, bool) {
	rel, err := filepath.Rel(dir, path)
	return rel, err == nil && rel != "." && filepath.IsLocal(rel)
}

// protectedPaths finds what lies under dir of the paths and of the symlinks on the way to them.
func protectedPaths(dir string, paths []string) []string {
	var found []string
	note := func(path string) {
		if rel, ok := relative(dir, path); ok {
			found = append(found, rel)
		}
	}
	for _, path := range paths {
		path, _ = filepath.Abs(path)
		note(resolve(path))
		for ; len(path) > 1; path = filepath.Dir(path) {
			if st, err := os.Lstat(path); err == nil && st.Mode().Type() == os.ModeSymlink {
				note(filepath.Join(resolve(filepath.Dir(path)), filepath.Base(path)))
			}
		}
	}
	return found
}

// resolve follows the symlinks in as much of an absolute path as exists.
func resolve(path string) string {
	resolved, err := filepath.EvalSymlinks(path)
	if err != nil && len(path) > 1 {
		return filepath.Join(resolve(filepath.Dir(path)), filepath.Base(path))
	}
	return resolved
}

// hides reports whether path is a protected one, or under one.
func (w *Workspace) hides(path string) bool {
	return slices.ContainsFunc(w.protected, func(p string) bool { return within(path, p) })
}

// checkProtected refuses an entry that changes a protected path, or the way to one.
func (w *Workspace) checkProtected(e *entry) error {
	blocks := e.is(moved) && (e.before.exists() || !e.after.isDir()) || e.setsMode() && e.after.mode&0o100 == 0
	for _, p := range w.protected {
		if within(e.path, p) || blocks && beneath(p, e.path) {
			return fmt.Errorf("%w: %q", ErrProtected, spell(p))
		}
	}
	return nil
}
