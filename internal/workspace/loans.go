//go:build linux

package workspace

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// loans are the permissions that an unprivileged worker has given itself on its own read-only
// or unreadable files and folders.
type loans struct {
	// file, if set, hears of each loan before it is made, so that a restart can return it.
	file  string
	taken map[uint64]loan // by inode
	noted bool            // the file exists
}

type loan struct {
	path string
	node node // with the true mode
}

const loanFormat = "%d %o %q\n"

func (l *loans) take(path string, n node) error {
	if lent, ok := l.taken[n.ino]; ok && lent.node.mode == n.mode {
		return nil
	}
	if l.file != "" {
		l.noted = true
		if err := writeDurably(l.file, os.O_APPEND, fmt.Appendf(nil, loanFormat, n.ino, n.mode, path)); err != nil {
			return err
		}
	}
	l.remember(path, n)
	return nil
}

func (l *loans) remember(path string, n node) {
	if l.taken == nil {
		l.taken = map[uint64]loan{}
	}
	l.taken[n.ino] = loan{path, n}
}

// trueMode is the node's mode without what was lent.
func (l *loans) trueMode(n node) uint32 {
	if lent, ok := l.taken[n.ino]; ok && n.mode == lent.node.mode|n.workingBits() {
		return lent.node.mode
	}
	return n.mode
}

// load reads the loans that a crash left open.
func (l *loans) load() error {
	data, err := os.ReadFile(l.file)
	if err != nil {
		return ignore(err, fs.ErrNotExist)
	}
	l.noted = true
	for line := range bytes.Lines(data) {
		var lent loan
		// A torn line is a loan that was never made.
		if _, err := fmt.Sscanf(string(line), loanFormat, &lent.node.ino, &lent.node.mode, &lent.path); err == nil {
			l.remember(lent.path, lent.node)
		}
	}
	return nil
}

// repay restores the modes of whatever is still in place under root.
func (l *loans) repay(root int) error {
	if !l.noted {
		return nil
	}
	if err := l.repayWithin(root, ""); err != nil {
		return err
	}
	l.noted = false
	return errors.Join(ignore(os.Remove(l.file), fs.ErrNotExist), syncPath(filepath.Dir(l.file)))
}

// repayWithin repays the loans on dir and beneath it, deepest first.
func (l *loans) repayWithin(root int, dir string) error {
	var open []loan
	for _, lent := range l.taken {
		if within(lent.path, dir) {
			open = append(open, lent)
		}
	}
	slices.SortFunc(open, func(a, b loan) int { return comparePaths(b.path, a.path) })
	t := &tree{root: root}
	defer t.release()
	var flush flusher
	var failure error
	for _, lent := range open {
		fd, err := t.open(lent.path)
		if err != nil {
			continue // gone, or repaid already
		}
		if now, err := statAt(fd, ""); err == nil && now.ino == lent.node.ino && l.trueMode(now.node) != now.mode {
			failure = errors.Join(failure, pathError("chmod", lent.path, unix.Fchmod(fd, lent.node.mode&permBits)))
		}
		flush.adopt(fd)
	}
	if err := errors.Join(failure, flush.wait()); err != nil {
		return err
	}
	for _, lent := range open {
		delete(l.taken, lent.node.ino)
	}
	return nil
}
