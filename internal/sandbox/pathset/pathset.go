// Package pathset compares clean absolute paths and follows the symlinks in them.
package pathset

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// maxLinks is the kernel's bound on symlinks in one path.
const maxLinks = 40

// Within reports whether path is one of dirs or lies under one.
func Within(path string, dirs ...string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool {
		rest, ok := strings.CutPrefix(path, dir)
		return ok && (rest == "" || rest[0] == '/' || dir == "/")
	})
}

// Entry is one thing to show in a sandbox.
type Entry struct {
	Path string
	// Target is set for a symlink. Any other entry is mounted, and has no symlink in its Path.
	Target string
	// Root is set for a part of an image. Any other entry has the same path on the host.
	Root string
}

// OnHost returns where the entry is on the host.
func (e Entry) OnHost() string { return e.Root + e.Path }

// Trace returns what must be shown for path to resolve as it does on the host: each symlink
// on the way, and last the file or folder itself.
func Trace(path string) ([]Entry, error) {
	var entries []Entry
	resolved, rest := "/", strings.Split(path, "/")
	for len(rest) > 0 {
		next := filepath.Join(resolved, rest[0])
		rest = rest[1:]
		info, err := os.Lstat(next)
		if err != nil {
			return nil, err
		}
		if info.Mode()&fs.ModeSymlink == 0 {
			resolved = next
			continue
		}
		if len(entries) == maxLinks {
			return nil, &fs.PathError{Op: "resolve", Path: path, Err: syscall.ELOOP}
		}
		target, err := os.Readlink(next)
		if err != nil {
			return nil, err
		}
		entries = append(entries, Entry{Path: next, Target: target})
		rest = append(strings.Split(target, "/"), rest...)
		if filepath.IsAbs(target) {
			resolved = "/"
		}
	}
	return append(entries, Entry{Path: resolved}), nil
}

// Covers reports whether one of entries shows path.
func Covers(entries []Entry, path string) bool {
	return slices.ContainsFunc(entries, func(e Entry) bool { return Within(path, e.Path) })
}

// Minimal returns entries in order of path, without those that another already shows.
func Minimal(entries []Entry) []Entry {
	var kept []Entry
	for _, e := range slices.SortedFunc(slices.Values(entries), func(a, b Entry) int { return strings.Compare(a.Path, b.Path) }) {
		if !Covers(kept, e.Path) {
			kept = append(kept, e)
		}
	}
	return kept
}
