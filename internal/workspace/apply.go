//go:build linux

package workspace

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"
)

// Apply commits a prepared transaction, durably. It can be called again after an error or a
// crash, and carries on where it stopped.
//
// A path that someone edited after Prepare keeps their version, as if they had saved it just
// after the commit; [Txn.Skipped] names it.
func (t *Txn) Apply() error { return t.do(t.complete) }

func (t *Txn) complete(live *tree) error {
	switch {
	case t.state == applied && t.ended:
		return nil
	case t.ended:
		return errEnded
	case t.state == prepared:
		if err := t.apply(live); err != nil {
			t.recovered = true
			return err
		}
	case t.state != applied:
		return errors.New("the transaction is not prepared")
	}
	return t.tidy()
}

// Skipped lists the paths at which Apply left someone else's version.
func (t *Txn) Skipped() []string {
	var paths []string
	for _, e := range t.entries {
		if e.is(step) && e.is(skipped) {
			paths = append(paths, spell(e.path))
		}
	}
	return paths
}

// withOther gives work the tree that holds the new side of each step until its rename, and the
// old side after it.
func (t *Txn) withOther(work func(other *tree) error) error {
	root := t.upper
	if t.staging {
		var err error
		if root, err = openBeneath(t.w.root, join(stagingPrefix+t.name, stagingTree)); err != nil {
			return pathError("open", stagingPrefix+t.name, err)
		}
		defer unix.Close(root)
	}
	other := ownTree(root)
	defer other.release()
	return work(other)
}

// swapped reports whether a step's rename has happened. It looks only at our own side, so what
// people do in the workspace cannot mislead it.
func swapped(other *tree, e *entry) (bool, error) {
	now, err := other.stat(e.path)
	return now.ino != e.after.ino, err
}

// begun reports whether any rename has happened.
func (t *Txn) begun() (begun bool, err error) {
	err = t.withOther(func(other *tree) (err error) {
		for group := range steps(t.entries) {
			if begun, err = swapped(other, group[0]); begun || err != nil {
				break
			}
		}
		return err
	})
	return begun, ignore(err, unix.ENOENT)
}

func (t *Txn) apply(live *tree) error {
	if t.staging {
		if found, err := live.stat(stagingPrefix + t.name); err == nil && !found.exists() {
			// Someone removed it after a crash. Steps that were done now count as edited, and stay.
			if err := t.buildStaging(live); err != nil {
				return err
			}
			if err := t.seal(prepared, t.appender(), new(flusher)); err != nil {
				return err
			}
		}
	}
	if err := t.noteStirred(live); err != nil {
		return err
	}
	if err := t.withOther(func(other *tree) error { return t.move(live, other) }); err != nil {
		return err
	}
	if err := t.w.loans.repay(t.w.root); err != nil {
		return err
	}
	if slices.ContainsFunc(t.entries, func(e *entry) bool { return e.is(skipped) }) {
		return t.seal(applied, t.appender(), new(flusher))
	}
	h := t.header
	h.state = applied
	return t.writeHeader(h)
}

// noteStirred marks the folders whose listings changed since Stage. After a crash the changes may
// be our own.
func (t *Txn) noteStirred(live *tree) error {
	for _, e := range t.entries {
		if !t.recovered && !e.is(moved) && e.before.isDir() {
			now, err := live.stat(e.path)
			if err != nil {
				return err
			}
			if now.mtime != e.before.mtime {
				e.flags |= stirred
			}
		}
	}
	return nil
}

func (t *Txn) move(live, other *tree) error {
	for group := range steps(t.entries) {
		done, err := t.swap(live, other, group)
		if err != nil {
			return err
		}
		for _, e := range group {
			if e.flags &^= skipped; !done {
				e.flags |= skipped
			}
		}
	}
	live.release()
	var flush flusher
	defer flush.drop()
	for _, e := range slices.Backward(t.entries) {
		var err error
		if e.is(parent) {
			err = errors.Join(flush.addPath(other, e.path), flush.addPath(live, e.path))
		}
		if err == nil {
			err = settle(live, e, &flush)
		}
		if err != nil && !missing(err) {
			return err
		}
	}
	return flush.wait()
}

// swap does one step, and reports whether it stands. It checks the old side again after the
// rename, when no path leads to it any more, so that no edit can slip in between.
func (t *Txn) swap(live, other *tree, group []*entry) (bool, error) {
	e := group[0]
	done, err := swapped(other, e)
	if err != nil {
		return false, err
	}
	if !done {
		now, err := live.stat(e.path)
		if err != nil || !e.before.still(now.node, false) {
			return false, err
		}
		if err := exchange(live, other, e.path, e.before.exists(), e.after.exists()); err != nil {
			return false, ignore(err, unix.EEXIST, unix.ENOENT, unix.ENOTDIR, unix.ELOOP)
		}
	}
	for _, inner := range group {
		if !inner.before.exists() {
			continue
		}
		now, err := other.stat(inner.path)
		if err != nil {
			return false, err
		}
		if !inner.before.still(now.node, inner == e) {
			return t.putBack(live, other, group)
		}
	}
	return true, nil
}

// putBack returns an old side that turned out to be edited. If the new side has been edited as
// well, both stay: the old one under a new name in the root.
func (t *Txn) putBack(live, other *tree, group []*entry) (bool, error) {
	e, untouched := group[0], true
	for _, inner := range group {
		if inner == e || inner.after.exists() {
			now, err := live.stat(inner.path)
			if err != nil {
				return false, err
			}
			untouched = untouched && inner.after.still(now.node, true)
		}
	}
	if untouched && exchange(live, other, e.path, e.after.exists(), true) == nil {
		return false, nil
	}
	if !t.staging {
		return true, nil // the record keeps it
	}
	rescued := fmt.Sprintf("recovered-%s-%d", t.job.ID, e.before.ino)
	return true, ignore(other.in("rescue", e.path, func(dir int, name string) error {
		return unix.Renameat2(dir, name, live.root, rescued, unix.RENAME_NOREPLACE)
	}), unix.ENOENT)
}

// exchange makes the two trees trade what they have at path, in one rename that overwrites nothing.
func exchange(live, other *tree, path string, inLive, inOther bool) error {
	rename := func(liveDir int, name string) error {
		folder, _ := split(path)
		otherDir, err := other.dir(folder)
		switch {
		case err != nil:
			return err
		case inLive && inOther:
			return unix.Renameat2(otherDir, name, liveDir, name, unix.RENAME_EXCHANGE)
		case inLive:
			return unix.Renameat2(liveDir, name, otherDir, name, unix.RENAME_NOREPLACE)
		}
		return unix.Renameat2(otherDir, name, liveDir, name, unix.RENAME_NOREPLACE)
	}
	// The open folders may be among those that move.
	for _, t := range []*tree{live, other} {
		if within(t.at, path) {
			t.release()
		}
	}
	err := live.write("commit", path, rename)
	if errors.Is(err, unix.EACCES) { // moving a folder writes to it
		if err = live.unlock(path); err == nil {
			err = live.write("commit", path, rename)
		}
	}
	return err
}

// settle gives an entry its final mode and time, unless someone else has set them.
func settle(live *tree, e *entry, flush *flusher) error {
	if e.is(skipped) || e.is(moved) && !e.is(opened) {
		return nil
	}
	now, err := live.stat(e.path)
	if err != nil {
		return err
	}
	var setTime, setMode bool
	switch {
	case e.is(moved):
		setMode = now.ino == e.after.ino && now.mode == e.stagedMode()
	case now.ino == e.before.ino:
		setTime = !e.is(stirred) && now.mtime != e.after.mtime && (now.isDir() || now.mtime == e.before.mtime)
		setMode = e.setsMode() && now.mode == e.before.mode
	}
	if (setTime || setMode) && !e.is(parent) && (now.isDir() || now.isFile()) {
		// Open it while its mode allows.
		if err := ignore(flush.addPath(live, e.path), unix.EACCES); err != nil {
			return err
		}
	}
	if setTime {
		// Only an owner may set a time.
		if err := ignore(live.setTime(e.path, e.after.mtime), unix.EPERM); err != nil {
			return err
		}
	}
	if !setMode {
		return nil
	}
	// The new mode may close the way to what is on loan.
	if err := live.loans.repayWithin(live.root, e.path); err != nil {
		return err
	}
	return live.chmod(e.path, e.after.mode)
}

// tidy removes what an applied transaction no longer needs: its staging folder, and old files
// that it has copies of. Both told Apply what was done, so the header has to be durable first.
func (t *Txn) tidy() error {
	if !t.staging && !slices.ContainsFunc(t.entries, func(e *entry) bool { return e.is(saved) }) {
		return nil
	}
	if err := unix.Fdatasync(t.journal); err != nil {
		return err
	}
	upper := ownTree(t.upper)
	defer upper.release()
	for _, e := range t.entries {
		// What fails to go here goes with the record.
		switch {
		case e.is(skipped):
		case t.staging && e.is(step):
			_ = upper.in("remove", e.path, removeAll)
		case !t.staging && e.is(saved):
			_ = upper.unlink(e.path)
		}
	}
	return t.w.removeStaging(t.name)
}
