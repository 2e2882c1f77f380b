//go:build linux

package workspace

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// surveyLimit bounds the entries that a survey looks at.
const surveyLimit = 200_000

// Finding is one thing that a survey looked for. It has a Fix if the folder has that thing.
type Finding struct{ Name, Detail, Fix string }

// Survey looks through dir for what an overlay cannot hide from commands.
func Survey(dir, stateDir string) []Finding {
	var root, state syscall.Stat_t
	if err := syscall.Stat(dir, &root); err != nil {
		return []Finding{{Name: "folder", Detail: fmt.Sprintf("%s: %v", dir, err), Fix: "name a folder that exists"}}
	}
	traps := []struct {
		name, what, fix string
		is              func(*syscall.Stat_t) bool
		count           int
		first           string
	}{
		{
			name: "mounts", what: "on another file system", fix: "unmount it, or serve it as a workspace of its own",
			is: func(s *syscall.Stat_t) bool { return s.Dev != root.Dev },
		},
		{
			name: "hard links", what: "with more than one name", fix: "none is needed, unless a command writes one name and expects the others to change",
			is: func(s *syscall.Stat_t) bool { return s.Mode&syscall.S_IFMT == syscall.S_IFREG && s.Nlink > 1 },
		},
		{
			name: "owners", what: "of another owner or group", fix: "commands may be unable to change them; chown them to the folder's owner and group",
			is: func(s *syscall.Stat_t) bool { return s.Uid != root.Uid || s.Gid != root.Gid },
		},
		{
			name: "sockets and FIFOs", what: "that lead to a host process", fix: "commands cannot talk through them; start the server inside the command",
			is: func(s *syscall.Stat_t) bool {
				return s.Mode&syscall.S_IFMT == syscall.S_IFSOCK || s.Mode&syscall.S_IFMT == syscall.S_IFIFO
			},
		},
	}
	seen := 0
	_ = filepath.WalkDir(dir+string(os.PathSeparator), func(path string, _ fs.DirEntry, _ error) error {
		var stat syscall.Stat_t
		if seen++; seen > surveyLimit {
			return fs.SkipAll
		}
		if path == stateDir {
			return fs.SkipDir
		}
		if syscall.Lstat(path, &stat) != nil {
			return nil
		}
		for i := range traps {
			if trap := &traps[i]; trap.is(&stat) {
				if trap.count++; trap.count == 1 {
					trap.first = path
				}
			}
		}
		if stat.Dev != root.Dev && stat.Mode&syscall.S_IFMT == syscall.S_IFDIR {
			return fs.SkipDir
		}
		return nil
	})
	var findings []Finding
	for _, trap := range traps {
		finding := Finding{Name: trap.name, Detail: fmt.Sprintf("none among %d entries", min(seen, surveyLimit))}
		if trap.count > 0 {
			finding.Detail, finding.Fix = fmt.Sprintf("%d entries %s, such as %s", trap.count, trap.what, trap.first), trap.fix
		}
		findings = append(findings, finding)
	}
	if syscall.Stat(stateDir, &state) == nil && state.Dev != root.Dev {
		findings = append(findings, Finding{
			Name: "state folder", Detail: "it is on another file system, so commits copy files in place of renaming them",
			Fix: "for speed, set SLUICE_STATE to a folder on the workspace's file system",
		})
	}
	return findings
}
