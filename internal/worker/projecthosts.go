//go:build linux

package worker

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/egress"
	"github.com/sluice/sluice/internal/pathtree"
	"github.com/sluice/sluice/internal/statefile"
	"github.com/sluice/sluice/internal/workspace"
	"github.com/sluice/sluice/wire"
)

// A preset takes in the remotes and registries that the project names. An approver does not see
// those, so one that a job wrote never counts: a file in the state folder marks it for good.

func (w *Worker) plantedMark(file, host string) string {
	return filepath.Join(w.Dir, "planted", pathDigest(file+"\x00"+host))
}

// projectHosts reads the project's files from the job's working folder up to the workspace's top.
func (j *job) projectHosts(preset string) (hosts []string) {
	top, dir := j.folder.Dir(), j.hostDir()
	// Dependencies are not the project. A change set spells a name with a quote in it otherwise, so its mark would not be found.
	foreign := func(name string) bool {
		return name == "node_modules" || name == "vendor" || name == "site-packages" || strings.Contains(name, `"`)
	}
	if slices.ContainsFunc(strings.Split(dir[len(top):], "/"), foreign) {
		dir = top
	}
	for ; pathtree.Within(top, dir); dir = filepath.Dir(dir) {
		for _, kind := range egress.ProjectFiles {
			if kind.Preset != preset {
				continue
			}
			file := filepath.Join(dir, kind.Name)
			named, _ := hostsIn(kind, openPlainFile, file) // a file that cannot be read adds none
			hosts = append(hosts, slices.DeleteFunc(named, func(host string) bool {
				_, err := os.Lstat(j.worker.plantedMark(file, host))
				return !errors.Is(err, fs.ErrNotExist)
			})...)
		}
	}
	return hosts
}

// openPlainFile opens a regular file that no symlink leads to.
func openPlainFile(path string) (io.ReadCloser, error) {
	fd, err := unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{Flags: unix.O_RDONLY | unix.O_NONBLOCK | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), path)
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		file.Close()
		return nil, workspace.ErrNotRegular
	}
	return file, nil
}

func hostsIn(kind egress.ProjectFile, open func(string) (io.ReadCloser, error), path string) ([]string, error) {
	content, err := open(path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, workspace.ErrNotRegular) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return kind.Hosts(content)
}

// markPlantedHosts marks the hosts that a job's changes would add to the project's files.
func (j *job) markPlantedHosts(txn *workspace.Txn) error {
	for change := range txn.Changes() {
		for _, kind := range egress.ProjectFiles {
			dir, ok := strings.CutSuffix(change.Path, kind.Name)
			if !ok || change.Change == wire.Deleted || dir != "" && !strings.HasSuffix(dir, "/") {
				continue
			}
			before, _ := hostsIn(kind, txn.Before, change.Path) // then all count as new
			after, err := hostsIn(kind, txn.After, change.Path)
			for _, host := range after {
				if err == nil && !slices.Contains(before, host) {
					err = statefile.Write(j.worker.plantedMark(filepath.Join(j.folder.Dir(), change.Path), host), nil)
				}
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}
