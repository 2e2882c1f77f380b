package ledger

import (
	"iter"
	"slices"
	"strings"

	"github.com/sluice/sluice/wire"
)

// Many ends a path that stands for several changes beneath its folder.
const Many = "**"

const (
	// unlistedBytes bounds what [Condense] returns, counting entryBytes of JSON around each path.
	unlistedBytes = 96 << 10
	entryBytes    = 32
)

// Condense covers the changes after the first skip, which are sorted by path, in bounded space.
// It names as many files as fit, and lets "folder/**" stand for the rest. Shallow folders are
// spelled out before deep ones and small before large, so that the one source file which went
// along with node_modules is still named.
func Condense(changes iter.Seq[wire.Change], skip int) []wire.Change {
	paths := map[wire.ChangeKind][]string{}
	for change := range changes {
		if skip--; skip < 0 {
			paths[change.Change] = append(paths[change.Change], change.Path)
		}
	}
	var level []subtree
	room := unlistedBytes
	for _, kind := range []wire.ChangeKind{wire.Deleted, wire.Modified, wire.Added} {
		if paths[kind] != nil {
			level = append(level, subtree{kind, "", paths[kind]})
			room -= level[len(level)-1].size()
		}
	}
	var kept []wire.Change
	for len(level) > 0 {
		slices.SortStableFunc(level, func(a, b subtree) int { return len(a.paths) - len(b.paths) })
		var next []subtree
		for _, tree := range level {
			if parts, size := tree.split(room + tree.size()); parts != nil {
				next, room = append(next, parts...), room+tree.size()-size
			} else {
				kept = append(kept, wire.Change{Path: tree.path(), Change: tree.kind})
			}
		}
		level = next
	}
	slices.SortStableFunc(kept, func(a, b wire.Change) int { return strings.Compare(a.Path, b.Path) })
	return kept
}

// subtree is the changes of one kind whose paths start with folder.
type subtree struct {
	kind   wire.ChangeKind
	folder string
	paths  []string
}

func (t subtree) path() string {
	if len(t.paths) == 1 {
		return t.paths[0]
	}
	return t.folder + Many
}

func (t subtree) size() int { return len(t.path()) + entryBytes }

// split returns a part for each name in the folder, or nil if there is one path or they outgrow room.
func (t subtree) split(room int) (parts []subtree, size int) {
	if len(t.paths) == 1 {
		return nil, 0
	}
	for rest := t.paths; len(rest) > 0; {
		part, n := subtree{kind: t.kind}, 1
		if name, _, deeper := strings.Cut(rest[0][len(t.folder):], "/"); deeper {
			part.folder = t.folder + name + "/"
			for n < len(rest) && strings.HasPrefix(rest[n], part.folder) {
				n++
			}
		}
		part.paths, rest = rest[:n], rest[n:]
		if parts, size = append(parts, part), size+part.size(); size > room {
			return nil, 0
		}
	}
	return parts, size
}
