//go:build linux

package workspace

import (
	"iter"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	permBits  = 0o7777
	setIDBits = unix.S_ISUID | unix.S_ISGID
)

// A node is what stands at a path at one moment. The zero node is nothing.
type node struct {
	mode, uid, gid, nlink uint32
	ino                   uint64
	size, disk            int64
	mtime                 unix.StatxTimestamp
	ctime                 int64
	link                  string
	sum                   uint64 // of the content; 0 if not taken
	text                  int64  // where the journal holds the content; 0 if it does not
}

func (n node) kind() uint32 { return n.mode & unix.S_IFMT }
func (n node) exists() bool { return n.mode != 0 }
func (n node) isDir() bool  { return n.kind() == unix.S_IFDIR }
func (n node) isFile() bool { return n.kind() == unix.S_IFREG }
func (n node) isLink() bool { return n.kind() == unix.S_IFLNK }

// carried reports whether a commit or undo may create such a node. Devices, whiteouts among
// them, and sockets are left out.
func (n node) carried() bool {
	return n.isDir() || n.isFile() || n.isLink() || n.kind() == unix.S_IFIFO
}

// workingBits are the permissions that an unprivileged owner needs to read or move the node.
func (n node) workingBits() uint32 {
	switch {
	case n.isDir():
		return 0o700
	case n.isFile():
		return 0o400
	}
	return 0
}

// locked reports whether this process has to change the node's mode to work on it.
func (n node) locked() bool {
	return n.mode&n.workingBits() != n.workingBits() && n.uid != 0 && int(n.uid) == os.Geteuid()
}

// still reports whether now is this very node, unedited. Renaming, linking and lending all move
// the ctime, so it counts only where none of them can have happened.
func (n node) still(now node, renamed bool) bool {
	if !n.exists() || !now.exists() {
		return n.exists() == now.exists()
	}
	if n.ino != now.ino || n.mtime != now.mtime || (!n.isDir() && n.size != now.size) {
		return false
	}
	if n.locked() {
		return now.mode == n.mode || now.mode == n.mode|n.workingBits()
	}
	return n.mode == now.mode && (renamed || n.shared() || n.ctime == now.ctime)
}

// shared reports whether the node has other names.
func (n node) shared() bool { return !n.isDir() && n.nlink > 1 }

type flags uint32

// The flags are stored, so their values are fixed.
const (
	// step: one rename commits this path and all beneath it.
	step flags = 1 << iota
	// moved: a step or beneath one. Other entries stay in place and only get a mode or time.
	moved
	// parent: a folder that stays in place and directly holds a step.
	parent
	// alike: both sides have the same content and mode.
	alike
	// opened: the new node has its working bits until it is in the workspace.
	opened
	// saved: the old content is a copy in the record's saved folder.
	saved
	// stirred: someone else changed this folder's listing, so its time is not the job's to set.
	stirred
	// clashed: someone else changed the path while the command ran.
	clashed
	// skipped: someone else changed the step after Prepare, and their version stayed.
	skipped
)

// An entry is one path of a change set. A change set lists every folder before its content and
// holds every ancestor of its paths, starting with the root, whose path is empty.
type entry struct {
	path          string
	flags         flags
	before, after node
}

func (e *entry) is(f flags) bool { return e.flags&f != 0 }

// setsMode reports whether the entry changes the mode of a folder that stays in place.
func (e *entry) setsMode() bool { return !e.is(moved) && e.before.mode != e.after.mode }

// stagedMode is the mode of the new node until it is in the workspace.
func (e *entry) stagedMode() uint32 {
	if e.is(opened) {
		return e.after.mode | e.after.workingBits()
	}
	return e.after.mode
}

// subtree returns entries[i] and the entries beneath it.
func subtree(entries []*entry, i int) []*entry {
	end := i + 1
	for end < len(entries) && beneath(entries[end].path, entries[i].path) {
		end++
	}
	return entries[i:end]
}

// steps yields the subtree of each step.
func steps(entries []*entry) iter.Seq[[]*entry] {
	return func(yield func([]*entry) bool) {
		for i, e := range entries {
			if e.is(step) && !yield(subtree(entries, i)) {
				return
			}
		}
	}
}

// beneath reports whether path lies strictly under dir.
func beneath(path, dir string) bool {
	return len(path) > len(dir) && (dir == "" || path[len(dir)] == '/' && strings.HasPrefix(path, dir))
}

func within(path, dir string) bool { return path == dir || beneath(path, dir) }

func join(dir, name string) string {
	if dir == "" {
		return name
	}
	return dir + "/" + name
}

func split(path string) (dir, name string) {
	if dir, name, ok := strings.CutLast(path, "/"); ok {
		return dir, name
	}
	return "", path
}

// comparePaths orders paths as a change set does.
func comparePaths(a, b string) int {
	for i := range min(len(a), len(b)) {
		switch {
		case a[i] == b[i]:
		case a[i] == '/':
			return -1
		case b[i] == '/':
			return 1
		default:
			return int(a[i]) - int(b[i])
		}
	}
	return len(a) - len(b)
}
