//go:build linux

package workspace

import (
	"errors"
	"io"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// Prepare checks for conflicts (*ConflictError) and for space (ENOSPC), and makes the changes and
// the journal durable. After it, Apply needs only renames. After a failure, call Keep.
func (t *Txn) Prepare() error {
	return t.do(func(live *tree) error {
		if t.ended {
			return errEnded
		}
		if t.state == prepared || t.state == applied {
			return nil
		}
		if err := t.checkUnfinished(); err != nil {
			return err
		}
		if err := t.verify(live); err != nil {
			return err
		}
		err := t.prepare(live)
		if err == nil {
			return nil
		}
		if t.state != prepared {
			t.staging = false
			_ = t.w.removeStaging(t.name) // Keep and Open try again
		}
		// A file that vanished while it was copied is a conflict, not a fault.
		if conflict, ok := errors.AsType[*ConflictError](t.verify(live)); ok {
			return conflict
		}
		return err
	})
}

func (t *Txn) prepare(live *tree) error {
	if err := checkSpace(t.dir, "state folder", t.renames()); err != nil {
		return err
	}
	var flush flusher
	defer flush.drop()
	journal := t.appender()
	if err := t.capture(journal, &flush); err != nil {
		return err
	}
	if t.state == held {
		if err := t.findNewInodes(); err != nil {
			return err
		}
	}
	if err := t.saveOld(live, &flush); err != nil {
		return err
	}
	if t.w.apart {
		if err := t.buildStaging(live); err != nil {
			return err
		}
	}
	if err := t.w.loans.repay(t.w.root); err != nil {
		return err
	}
	return t.seal(prepared, journal, &flush)
}

// findNewInodes allows for a state folder that was copied while the transaction was held. Apply
// tells by these numbers which steps are done.
func (t *Txn) findNewInodes() error {
	upper := ownTree(t.upper)
	defer upper.release()
	for _, e := range t.entries {
		if !e.is(moved) || !e.after.exists() {
			continue
		}
		now, err := upper.stat(e.path)
		if err == nil && now.kind() != e.after.kind() {
			err = pathError("find the held version of", e.path, unix.ENOENT)
		}
		if err != nil {
			return err
		}
		e.after.ino = now.ino
	}
	return nil
}

func (t *Txn) renames() (n int) {
	for _, e := range t.entries {
		if e.is(step) {
			n++
		}
	}
	return n
}

// verify compares the workspace with what Stage saw.
func (t *Txn) verify(live *tree) error {
	live.release()
	var conflicts []string
	for _, e := range t.entries {
		if err := t.w.checkProtected(e); err != nil {
			return err
		}
		if e.is(clashed) {
			conflicts = append(conflicts, e.path)
			continue
		}
		// A new node beneath a step is covered by its folder, and a time alone never conflicts.
		if e.is(moved) && !e.is(step) && !e.before.exists() || !e.is(moved) && !e.before.isDir() {
			continue
		}
		now, err := live.stat(e.path)
		if err != nil {
			return err
		}
		same := e.before.still(now.node, false)
		if !e.is(moved) {
			same = now.isDir() && now.ino == e.before.ino && (!e.setsMode() || now.mode == e.before.mode)
		}
		if !same {
			conflicts = append(conflicts, e.path)
		} else if e.is(step|parent) && now.exists() {
			if err := t.checkMovable(live, e.path, now); err != nil {
				return err
			}
		}
	}
	return conflictError(conflicts)
}

// checkMovable finds what would make a rename fail once there is no way back.
func (t *Txn) checkMovable(live *tree, path string, now info) error {
	switch {
	case now.attributes&(unix.STATX_ATTR_IMMUTABLE|unix.STATX_ATTR_APPEND) != 0:
		return pathError("change", path, errors.New("it is marked immutable or append-only"))
	case now.mount != t.w.rootInfo.mount || now.isDir() && now.dev != t.w.rootInfo.dev:
		return pathError("change", path, errors.New("it is a mount or subvolume below the workspace"))
	case now.isDir() && int(now.uid) != os.Geteuid() && os.Geteuid() != 0:
		return live.in("change", path, func(dir int, name string) error {
			return unix.Faccessat(dir, name, unix.W_OK|unix.X_OK, unix.AT_EACCESS)
		})
	}
	return nil
}

// conflictError names the paths, leaving out a folder when something in it is named too.
func conflictError(paths []string) error {
	if len(paths) == 0 {
		return nil
	}
	slices.SortFunc(paths, comparePaths)
	conflict := new(ConflictError)
	for i, path := range paths {
		if i+1 == len(paths) || !within(paths[i+1], path) {
			conflict.Paths = append(conflict.Paths, spell(path))
		}
	}
	slices.Sort(conflict.Paths)
	return conflict
}

// capture readies the new files for the workspace, and takes their sums and text while nobody
// can edit them.
func (t *Txn) capture(journal *appender, flush *flusher) error {
	if t.state != staged {
		return nil
	}
	upper := ownTree(t.upper)
	defer upper.release()
	for _, e := range t.entries {
		if !e.after.isDir() && (!e.after.isFile() || !e.is(moved)) {
			continue
		}
		if !e.is(moved) {
			if err := flush.addPath(upper, e.path); err != nil {
				return err
			}
			continue
		}
		fd, err := upper.open(e.path)
		if err != nil {
			return err
		}
		err = scrub(fd, e.stagedMode())
		if err == nil && e.after.isFile() && !e.is(alike) {
			err = journal.take(fd, &e.after)
		}
		flush.adopt(fd)
		if err != nil {
			return pathError("read", e.path, err)
		}
	}
	return nil
}

// take sums a file and, if a patch can show it, adds it to the journal.
func (a *appender) take(fd int, n *node) (err error) {
	n.text, n.sum = 0, 0
	if n.size > maxText || a.end()+n.size > maxJobText {
		if sparse := n.size > max(2*n.disk, chunkSize); n.size <= maxSummed && !sparse {
			n.sum, err = sumFile(descriptor(fd), n.size)
		}
		return err
	}
	at, start := a.end(), len(a.pending)
	a.pending = slices.Grow(a.pending, int(n.size))
	content := a.pending[start : start+int(n.size)]
	if _, err := descriptor(fd).ReadAt(content, 0); err != nil {
		return err
	}
	n.sum = sumBytes(content)
	if isText(content) {
		n.text, a.pending = at, a.pending[:start+len(content)]
	}
	if len(a.pending) >= 4*chunkSize {
		return a.flush()
	}
	return nil
}

// captureOld takes the old side of the patch of a job that is not applied, whose old files stay
// in the workspace. After a conflict, that is the other person's version.
func (t *Txn) captureOld(live *tree, journal *appender) error {
	for _, e := range t.entries {
		if !e.is(moved) || e.is(alike) || !e.before.isFile() || e.before.size > maxText || t.state != staged && e.before.sum != 0 {
			continue
		}
		file, now, err := live.file(e.path)
		if err != nil {
			continue // the patch names it
		}
		if !e.before.still(now, false) {
			e.flags |= clashed
			e.before.size = now.size
		}
		err = journal.take(int(file.Fd()), &e.before)
		file.Close()
		if ignore(err, io.EOF) != nil {
			return err
		}
	}
	return nil
}

// saveOld copies the old files that cannot simply move into the record: all of them if it is on
// another file system, and otherwise those that could still be edited under another name.
func (t *Txn) saveOld(live *tree, flush *flusher) error {
	leaving := map[uint64]uint32{}
	for _, e := range t.entries {
		if e.is(moved) && e.before.shared() {
			leaving[e.before.ino]++
		}
	}
	own := ownTree(t.dir)
	defer own.release()
	copies := builder{tree: own}
	for i, e := range t.entries {
		e.flags &^= saved
		staysLinked := e.before.shared() && leaving[e.before.ino] < e.before.nlink
		if !e.is(moved) || !e.before.isFile() || !t.w.apart && !staysLinked {
			continue
		}
		if copies.made == 0 {
			if err := errors.Join(removeAll(t.dir, savedDir), unix.Mkdirat(t.dir, savedDir, 0o700)); err != nil {
				return err
			}
			flush.add(t.dir)
			if err := flush.addPath(own, savedDir); err != nil {
				return err
			}
		}
		path, private := join(savedDir, strconv.Itoa(i)), e.before
		private.mode = unix.S_IFREG | 0o600
		err := copies.create(path, private, 0, func() (*os.File, node, error) { return live.file(e.path) })
		if err == nil {
			err = flush.addPath(own, path)
		}
		if err != nil {
			return err
		}
		e.flags |= saved
	}
	return nil
}
