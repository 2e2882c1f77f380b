package view

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/sandbox/guest"
	"github.com/sluice/sluice/internal/sandbox/pathset"
)

// HomeFolders returns the folders of a [sandbox.Spec.Home], by their places in a sandbox.
func HomeFolders(home string) map[string]string {
	return map[string]string{sandbox.HomeDir: filepath.Join(home, sandbox.HomeFolder), sandbox.TmpDir: filepath.Join(home, sandbox.TmpFolder)}
}

// furnishHome gives the Home to the command, and makes the mount points and links in it. Whatever an
// earlier command has put in their way is removed.
func (h *Host) furnishHome(p *Plan, stamps Stamps) error {
	outside := func(e pathset.Entry) bool { return !pathset.Within(e.Path, sandbox.HomeDir, sandbox.TmpDir) }
	shown, err := p.Entries(slices.DeleteFunc(slices.Clone(h.Tools.Entries), outside))
	if err != nil {
		return err
	}
	shown = append(shown, pathset.Entry{Path: p.Alias})
	if p.Spec.Cache != "" {
		shown = append(shown, pathset.Entry{Path: guest.CacheDir})
	}
	p.InHome = pathset.Minimal(slices.DeleteFunc(shown, outside))
	for place, folder := range HomeFolders(p.Spec.Home) {
		if err := p.furnish(place, folder, stamps); err != nil {
			return fmt.Errorf("set up %s in %s: %w", place, folder, err)
		}
	}
	return nil
}

func (p *Plan) furnish(place, folder string, stamps Stamps) error {
	mode := fs.FileMode(0o700)
	if place == sandbox.TmpDir {
		mode = fs.ModeSticky | 0o777
	}
	// No command can replace the folder itself, and no symlink leads out of root.
	if err := errors.Join(os.Chown(folder, p.UID, p.GID), os.Chmod(folder, mode)); err != nil {
		return err
	}
	root, err := os.OpenRoot(folder)
	if err != nil {
		return err
	}
	defer root.Close()
	stamps[folder], err = stampOf(folder)
	for _, e := range p.InHome {
		rest, ok := strings.CutPrefix(e.Path, place+"/")
		if !ok {
			continue
		}
		name := ""
		for part := range strings.SplitSeq(rest, "/") {
			kind := fs.ModeDir
			if name = filepath.Join(name, part); name == rest {
				kind = kindOf(e)
			}
			if err := p.put(root, name, kind, e.Target); err != nil {
				return err
			}
			if path := filepath.Join(folder, name); kind != fs.ModeSymlink {
				stamps[path], _ = stampOf(path) // if it has gone again, mounting fails
			}
		}
	}
	return err
}

func kindOf(e pathset.Entry) fs.FileMode {
	if e.Target != "" {
		return fs.ModeSymlink
	} else if info, err := os.Stat(e.OnHost()); err == nil && !info.IsDir() && e.Path != guest.CacheDir {
		return 0
	}
	return fs.ModeDir
}

// put makes name a folder, a file or a link to target, unless it already is.
func (p *Plan) put(root *os.Root, name string, kind fs.FileMode, target string) error {
	info, err := root.Lstat(name)
	if err == nil {
		switch link, _ := root.Readlink(name); {
		case info.Mode().Type() != kind || kind == fs.ModeSymlink && link != target:
			if err := root.RemoveAll(name); err != nil {
				return err
			}
		case kind == fs.ModeDir && info.Mode()&0o700 != 0o700:
			return root.Chmod(name, info.Mode().Perm()|0o700)
		default:
			return nil
		}
	}
	switch kind {
	case fs.ModeDir:
		err = root.Mkdir(name, 0o755)
	case fs.ModeSymlink:
		err = root.Symlink(target, name)
	default:
		var file *os.File
		if file, err = root.OpenFile(name, os.O_CREATE|os.O_EXCL, 0o644); err == nil {
			err = file.Close()
		}
	}
	if err != nil && !errors.Is(err, fs.ErrExist) { // another sandbox is being built too
		return err
	}
	return root.Lchown(name, p.UID, p.GID)
}

// WatchHome is for a backend that mounts by path. The function that it returns fails if a command may
// have swapped a mount point in the Home since the plan was made, even if it has swapped it back.
func (p *Plan) WatchHome(stamps Stamps) (undisturbed func() error) {
	changed := func(path string) syscall.Timespec {
		var st syscall.Stat_t
		_ = syscall.Lstat(path, &st) // the stamp tells of one that is missing
		return st.Ctim
	}
	before := map[string]syscall.Timespec{}
	for path := range stamps {
		if p.Spec.Home != "" && pathset.Within(path, p.Spec.Home) && filepath.Dir(path) != p.Spec.Home {
			before[path] = changed(path)
		}
	}
	return func() error {
		for path, then := range before {
			info, err := os.Lstat(path)
			if now, _ := stampOf(path); err != nil || info.Mode().Type() == fs.ModeSymlink || now != stamps[path] || changed(path) != then {
				return fmt.Errorf("another command changed %s while this one's sandbox was built; try again", path)
			}
		}
		return nil
	}
}
