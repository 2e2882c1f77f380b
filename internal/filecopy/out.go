package filecopy

import (
	"archive/tar"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/wire"
)

// Out fills in the job that reads a file or folder, for [Receive].
func Out(source string, in *wire.Intent) {
	source = path.Clean(source)
	in.Command = fmt.Sprintf("tar -c -f - -C %s %s", word(path.Dir(source)), word(path.Base(source)))
	in.StoreStdout, in.Apply, in.Timeout = true, wire.ApplyNever, wire.MaxTimeout
}

// Receive writes what the job from [Out] has read to dest or, if that is a folder or ends in a
// slash, into it. It writes nothing if redaction has changed the content.
func Receive(ctx context.Context, c *client.Client, result wire.Result, source, dest string) error {
	if result.Redactions > 0 {
		return fmt.Errorf("%s holds what looks like a secret (%d found), and secrets do not leave the worker; nothing was copied", source, result.Redactions)
	}
	base := path.Base(path.Clean(source))
	if info, err := os.Stat(dest); base != ".." && (err == nil && info.IsDir() || strings.HasSuffix(filepath.ToSlash(dest), "/")) {
		dest = filepath.Join(dest, base)
	}
	from, to := io.Pipe()
	defer from.Close()
	go func() { to.CloseWithError(c.Download(ctx, result.StdoutObject, to)) }()
	return unpack(tar.NewReader(from), dest)
}

// unpack writes an archive's one top entry as dest. Nothing in the archive can lead outside it.
func unpack(archive *tar.Reader, dest string) error {
	top, err := archive.Next()
	if err != nil {
		return err
	}
	dir, name := filepath.Dir(dest), filepath.Base(dest)
	if top.Typeflag == tar.TypeDir {
		dir = dest
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	if top.Typeflag != tar.TypeDir {
		top.Name = name
		return place(root, top, archive)
	}
	for {
		entry, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		entry.Name = strings.TrimPrefix(entry.Name, top.Name)
		if entry.Typeflag == tar.TypeLink {
			entry.Linkname = strings.TrimPrefix(entry.Linkname, top.Name)
		}
		if err := place(root, entry, archive); err != nil {
			return err
		}
	}
}

// place replaces a file only once its new content is whole.
func place(root *os.Root, entry *tar.Header, content io.Reader) (err error) {
	fresh := path.Join(path.Dir(entry.Name), ".sluice-cp-"+rand.Text())
	switch entry.Typeflag {
	case tar.TypeDir:
		return root.MkdirAll(entry.Name, fs.FileMode(entry.Mode).Perm()|0o700)
	case tar.TypeSymlink:
		err = root.Symlink(entry.Linkname, fresh)
	case tar.TypeLink:
		err = root.Link(entry.Linkname, fresh)
	case tar.TypeReg:
		var file *os.File
		if file, err = root.OpenFile(fresh, os.O_WRONLY|os.O_CREATE|os.O_EXCL, fs.FileMode(entry.Mode).Perm()); err == nil {
			_, err = io.Copy(file, content)
			err = errors.Join(err, file.Close())
		}
	default:
		return fmt.Errorf("%q is not a file, folder or link", entry.Name)
	}
	defer root.Remove(fresh) //nolint:errcheck // it is gone unless something failed
	if err != nil {
		return err
	}
	return root.Rename(fresh, entry.Name)
}
