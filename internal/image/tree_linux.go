package image

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/sandbox/fdio"
)

// The names with which a layer removes one entry, or a folder's whole content, from those below it.
const (
	whiteoutPrefix = ".wh."
	opaqueMark     = ".wh..wh..opq"
)

// tree is a folder that layers are applied to. Symlinks resolve as if it were the root, so none leads
// out; [os.Root] would refuse the absolute ones that images have. Every file can be read by all, and
// keeps no owner, set-id bit or extended attribute. Devices and FIFOs are left out.
type tree struct {
	fd         int
	noSymlinks bool
}

func newTree(dir string) (*tree, error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	fd, err := fdio.Open(unix.AT_FDCWD, dir, unix.O_PATH)
	return &tree{fd: fd}, err
}

func (t *tree) close() { unix.Close(t.fd) }

// at calls use with a host path for name, with every symlink in it followed.
func (t *tree) at(name string, use func(resolved string) error) error {
	for {
		fd, err := unix.Openat2(t.fd, name, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT})
		if err == nil {
			defer unix.Close(fd)
			return use(fmt.Sprintf("/proc/self/fd/%d", fd))
		} else if err != unix.EAGAIN { // which a rename anywhere on the machine can cause
			return fdio.PathError("open", name, err)
		}
	}
}

// in is at for the folder that holds name, whose last part is not followed.
func (t *tree) in(name string, use func(resolved string) error) error {
	return t.at(path.Dir(name), func(dir string) error { return use(dir + "/" + path.Base(name)) })
}

func (t *tree) isProgram(name string) bool {
	return t.at(name, func(resolved string) error {
		if info, err := os.Stat(resolved); err != nil || !info.Mode().IsRegular() || info.Mode()&0o111 == 0 {
			return fs.ErrPermission
		}
		return nil
	}) == nil
}

// apply adds a layer.
func (t *tree) apply(ctx context.Context, layer io.Reader) error {
	entries, written := tar.NewReader(layer), map[string]bool{}
	for ctx.Err() == nil {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		name := path.Join("/", header.Name)
		dir, base := path.Dir(name), path.Base(name)
		switch gone, whiteout := strings.CutPrefix(base, whiteoutPrefix); {
		case name == "/":
		case base == opaqueMark:
			err = t.empty(dir, written)
		case whiteout && strings.Trim(gone, ".") == "" && len(gone) <= len(".."):
			err = errors.New("it removes no file")
		case whiteout && !written[path.Join(dir, gone)]:
			err = unlessMissing(t.in(path.Join(dir, gone), os.RemoveAll))
		case whiteout:
			err = t.empty(path.Join(dir, gone), written)
		default:
			err = t.put(name, header, entries)
			for ; name != "/" && !written[name]; name = path.Dir(name) {
				written[name] = true
			}
		}
		if err != nil {
			return fmt.Errorf("%q: %w", header.Name, err)
		}
	}
	return context.Cause(ctx)
}

func unlessMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) {
		return nil
	}
	return err
}

// empty removes from a folder all that this layer has not written.
func (t *tree) empty(dir string, written map[string]bool) error {
	var children []fs.DirEntry
	err := t.in(dir, func(resolved string) error {
		info, err := os.Lstat(resolved)
		if err == nil && info.IsDir() {
			children, err = os.ReadDir(resolved)
		}
		return err
	})
	for _, child := range children {
		if name := path.Join(dir, child.Name()); written[name] {
			err = errors.Join(err, t.empty(name, written))
		} else {
			err = errors.Join(err, t.in(name, os.RemoveAll))
		}
	}
	return unlessMissing(err)
}

// put replaces what is at name, but keeps a folder that is one already.
func (t *tree) put(name string, header *tar.Header, content io.Reader) error {
	if dir := path.Dir(name); errors.Is(t.at(dir, func(string) error { return nil }), fs.ErrNotExist) {
		if err := t.put(dir, &tar.Header{Typeflag: tar.TypeDir}, nil); err != nil {
			return err
		}
	}
	return t.in(name, func(resolved string) error {
		if old, err := os.Lstat(resolved); err == nil && old.IsDir() && header.Typeflag == tar.TypeDir {
			return nil
		} else if err == nil {
			if err := os.RemoveAll(resolved); err != nil {
				return err
			}
		}
		switch header.Typeflag {
		case tar.TypeDir:
			return errors.Join(os.Mkdir(resolved, 0o755), os.Chmod(resolved, 0o755))
		case tar.TypeSymlink:
			if !t.noSymlinks {
				return os.Symlink(header.Linkname, resolved)
			}
		case tar.TypeLink:
			return t.in(path.Join("/", header.Linkname), func(first string) error { return os.Link(first, resolved) })
		case tar.TypeReg, tar.TypeGNUSparse:
			return writeFile(resolved, header, content)
		}
		return nil
	})
}

func writeFile(name string, header *tar.Header, content io.Reader) error {
	mode := fs.FileMode(0o644)
	if header.Mode&0o111 != 0 {
		mode = 0o755
	}
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	// Python's compiled files depend on the times of their sources.
	return errors.Join(err, file.Chmod(mode), file.Close(), os.Chtimes(name, header.ModTime, header.ModTime))
}
