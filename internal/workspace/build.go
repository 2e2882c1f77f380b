//go:build linux

package workspace

import (
	"errors"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// A builder makes copies of nodes in a private tree.
type builder struct {
	tree  *tree
	made  int
	links map[inode]string
	dirs  []placed
}

// inode identifies one version of a file.
type inode struct {
	origin, ino uint64
	mtime       unix.StatxTimestamp
}

type placed struct {
	path string
	node node
}

// create makes a node whose folder exists. Files of one origin that were one inode become one
// again. Folders get their modes and times from finish.
func (b *builder) create(path string, n node, origin uint64, content func() (*os.File, node, error)) error {
	b.made++
	id := inode{origin, n.ino, n.mtime}
	if first, ok := b.links[id]; ok && n.shared() {
		return b.link(first, path)
	}
	err := b.tree.in("create", path, func(dir int, name string) error {
		if err := makeNode(dir, name, n, content); err != nil {
			return err
		}
		return setOwner(dir, name, n)
	})
	if err != nil {
		return err
	}
	if n.isDir() {
		b.dirs = append(b.dirs, placed{path, n})
		return nil
	}
	if n.shared() {
		if b.links == nil {
			b.links = map[inode]string{}
		}
		b.links[id] = path
	}
	return b.setAttributes(path, n)
}

func makeNode(dir int, name string, n node, content func() (*os.File, node, error)) error {
	switch n.kind() {
	case unix.S_IFDIR:
		return unix.Mkdirat(dir, name, 0o700)
	case unix.S_IFLNK:
		return unix.Symlinkat(n.link, dir, name)
	case unix.S_IFIFO:
		return unix.Mkfifoat(dir, name, 0o600)
	}
	src, now, err := content()
	if err != nil {
		return err
	}
	defer src.Close()
	return copyFile(dir, name, src, now.size)
}

func (b *builder) link(first, path string) error {
	other := &tree{root: b.tree.root}
	defer other.release()
	return other.in("link", first, func(fromDir int, fromName string) error {
		return b.tree.in("link", path, func(dir int, name string) error {
			return unix.Linkat(fromDir, fromName, dir, name, 0)
		})
	})
}

func (b *builder) setAttributes(path string, n node) error {
	if err := b.tree.setTime(path, n.mtime); err != nil || n.isLink() {
		return err
	}
	if n.mode&setIDBits != 0 && !n.isDir() {
		// The bits must not pass to another owner.
		if now, err := b.tree.stat(path); err != nil || now.uid != n.uid || now.gid != n.gid {
			n.mode &^= setIDBits
		}
	}
	return b.tree.chmod(path, n.mode)
}

func (b *builder) finish() error {
	for _, dir := range slices.Backward(b.dirs) {
		if err := b.setAttributes(dir.path, dir.node); err != nil {
			return err
		}
	}
	return nil
}

// When the state is on another file system, the new files wait for their renames in a staging
// folder in the workspace's root. It exists only between Prepare and the end of Apply.
const (
	stagingPrefix = ".sluice-commit-"
	stagingTree   = "new"
)

// buildStaging copies the layer into the staging folder, durably.
func (t *Txn) buildStaging(live *tree) error {
	if err := t.w.removeStaging(t.name); err != nil {
		return err
	}
	name := stagingPrefix + t.name
	err := keepingRootTime(live, func() error {
		return live.write("create", name, func(dir int, name string) error { return unix.Mkdirat(dir, name, 0o700) })
	})
	if err != nil {
		return err
	}
	var flush flusher
	defer flush.drop()
	outer, err := live.open(name)
	if err != nil {
		return err
	}
	flush.add(live.root)
	flush.adopt(outer)
	if err := errors.Join(unix.Mkdirat(outer, stagingTree, 0o700), unix.Mkdirat(outer, "probe", 0o700)); err != nil {
		return pathError("create", name, err)
	}
	if err := unix.Renameat2(outer, stagingTree, outer, "probe", unix.RENAME_EXCHANGE); err != nil {
		return os.NewSyscallError("the workspace's file system cannot exchange two names", err)
	}
	root, err := openBeneath(outer, stagingTree)
	if err != nil {
		return err
	}
	flush.adopt(root)
	if err := t.copyLayer(ownTree(root), &flush); err != nil {
		return err
	}
	t.staging = true
	return errors.Join(flush.wait(), checkSpace(live.root, "workspace", t.renames()))
}

func (t *Txn) copyLayer(staging *tree, flush *flusher) error {
	upper := ownTree(t.upper)
	defer upper.release()
	defer staging.release()
	b := builder{tree: staging}
	wanted := func(e *entry) bool { return e.after.isDir() || e.after.exists() && e.is(moved) }
	for _, e := range t.entries[1:] {
		if !wanted(e) {
			continue
		}
		// The layer's own inode tells which names are links, also on a second try.
		n, err := upper.stat(e.path)
		if err != nil {
			return err
		}
		n.mode, n.mtime = e.stagedMode(), e.after.mtime
		if !e.is(moved) {
			n.mode = unix.S_IFDIR | 0o700
		}
		if err := b.create(e.path, n.node, 0, func() (*os.File, node, error) { return upper.file(e.path) }); err != nil {
			return err
		}
	}
	if err := b.finish(); err != nil {
		return err
	}
	for _, e := range t.entries[1:] {
		if !wanted(e) {
			continue
		}
		n, err := staging.stat(e.path)
		if err == nil && (n.isDir() || n.isFile()) {
			err = flush.addPath(staging, e.path)
		}
		if err != nil {
			return err
		}
		if e.is(moved) {
			e.after.ino, e.after.mtime = n.ino, n.mtime
		}
	}
	return nil
}

func (w *Workspace) removeStaging(layer string) error {
	live, name := w.live(), stagingPrefix+layer
	if found, err := live.stat(name); err != nil || !found.exists() {
		return err
	}
	return errors.Join(keepingRootTime(live, func() error { return live.write("remove", name, removeAll) }), unix.Fsync(w.root))
}

func keepingRootTime(live *tree, change func() error) error {
	root, err := live.stat("")
	if err == nil {
		err = change()
	}
	if err != nil {
		return err
	}
	return ignore(live.setTime("", root.mtime), unix.EPERM)
}
