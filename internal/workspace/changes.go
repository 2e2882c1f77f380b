//go:build linux

package workspace

import (
	"io"
	"io/fs"
	"iter"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/sluice/sluice/wire"
)

// Changes lists, sorted by path, every file, symlink and FIFO that is added, modified or deleted.
// A folder is listed, with a final slash, only if it comes or goes empty or its mode changes.
// A name that is not UTF-8 or starts with a double quote is written as a Go string literal.
func (t *Txn) Changes() iter.Seq[wire.Change] {
	t.listOnce.Do(func() { t.list = listChanges(t.entries) })
	return slices.Values(t.list)
}

// Totals counts the Changes.
func (t *Txn) Totals() wire.ChangeTotals {
	var totals wire.ChangeTotals
	for c := range t.Changes() {
		switch c.Change {
		case wire.Added:
			totals.Added++
		case wire.Modified:
			totals.Modified++
		case wire.Deleted:
			totals.Deleted++
		}
	}
	return totals
}

func listChanges(entries []*entry) []wire.Change {
	var list []wire.Change
	for i, e := range entries {
		add := func(n node, kind wire.ChangeKind) {
			if !n.exists() || kind != wire.Modified && holdsMore(entries, i) && n.isDir() {
				return
			}
			path := spell(e.path)
			if n.isDir() {
				path += "/"
			}
			list = append(list, wire.Change{Path: path, Change: kind})
		}
		switch {
		case e.is(alike) || e.before.isDir() && e.before.mode == e.after.mode:
		case e.before.exists() && e.after.exists() && e.before.isDir() == e.after.isDir():
			add(e.after, wire.Modified)
		default:
			add(e.before, wire.Deleted)
			add(e.after, wire.Added)
		}
	}
	slices.SortFunc(list, func(a, b wire.Change) int { return strings.Compare(a.Path, b.Path) })
	return list
}

// holdsMore reports whether any entry lies beneath entry i.
func holdsMore(entries []*entry, i int) bool {
	return i+1 < len(entries) && beneath(entries[i+1].path, entries[i].path)
}

// spell makes a path valid UTF-8. It quotes name by name, so that the folders above an odd name
// still match the rules that name them.
func spell(path string) string {
	if path == "" {
		return "."
	}
	if utf8.ValidString(path) && !strings.Contains(path, `"`) {
		return path
	}
	names := strings.Split(path, "/")
	for i, name := range names {
		if !utf8.ValidString(name) || strings.HasPrefix(name, `"`) {
			names[i] = strconv.Quote(name)
		}
	}
	return strings.Join(names, "/")
}

func unspell(path string) string {
	names := strings.Split(path, "/")
	for i, name := range names {
		if plain, err := strconv.Unquote(name); err == nil && name[0] == '"' {
			names[i] = plain
		}
	}
	return strings.Join(names, "/")
}

// Before opens the old content of a file, changed or not, until Apply. It follows no symlink. It
// fails with fs.ErrNotExist where there was nothing, and with ErrNotRegular for a symlink, folder or FIFO.
func (t *Txn) Before(path string) (io.ReadCloser, error) { return t.content(path, false) }

// After is Before for the new content.
func (t *Txn) After(path string) (io.ReadCloser, error) { return t.content(path, true) }

func (t *Txn) content(path string, after bool) (io.ReadCloser, error) {
	path = unspell(path)
	i, found := slices.BinarySearchFunc(t.entries, path, func(e *entry, path string) int { return comparePaths(e.path, path) })
	if t.Empty() || slices.ContainsFunc(strings.Split(path, "/"), func(name string) bool { return name == "" || name == "." || name == ".." }) {
		return nil, pathError("open", path, fs.ErrNotExist)
	}
	var content io.ReadCloser
	err := t.do(func(source *tree) error {
		var n node
		switch {
		case !found:
			unchanged, err := source.stat(path)
			if err != nil {
				return err
			}
			n = unchanged.node
		case after:
			n, source = t.entries[i].after, ownTree(t.upper)
			defer source.release()
		default:
			n = t.entries[i].before
		}
		switch {
		case t.ended || t.state == applied:
			return errEnded
		case !n.exists():
			return pathError("open", path, fs.ErrNotExist)
		case !n.isFile():
			return pathError("open", path, ErrNotRegular)
		}
		file, _, err := source.file(path)
		if err == nil {
			content = file
		}
		return err
	})
	return content, err
}
