// Package probe tries a backend out.
package probe

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/sandbox"
)

const (
	timeout = time.Minute
	nobody  = 65534
)

// Options say what to try.
type Options struct {
	// Parent is where to make the workspace. Empty means the temporary folder.
	Parent  string
	Profile sandbox.Profile
	// Overlay tries a writing job.
	Overlay bool
	// AsNobody gives the workspace away, which needs root.
	AsNobody bool
}

// Run runs a command in a new workspace.
func Run(backend sandbox.Backend, o Options) error {
	dir, err := os.MkdirTemp(o.Parent, "sluice-probe-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if dir, err = filepath.EvalSymlinks(dir); err != nil {
		return err
	}
	spec, script := sandbox.Spec{Profile: o.Profile, Workspace: filepath.Join(dir, "workspace")}, "test -d probe"
	folders := []string{spec.Workspace, filepath.Join(spec.Workspace, "probe")}
	if o.Overlay {
		spec.Upper, spec.Work, script = filepath.Join(dir, "upper"), filepath.Join(dir, "work"), ": >probe/file"
		folders = append(folders, spec.Upper, spec.Work)
		// The overlay leaves a folder with no permissions in its work folder.
		defer func() { _ = os.Chmod(filepath.Join(spec.Work, "work"), 0o700) }()
	}
	for _, folder := range folders {
		if err = errors.Join(err, os.Mkdir(folder, 0o700)); o.AsNobody {
			err = errors.Join(err, os.Chown(folder, nobody, nobody))
		}
	}
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	s, err := backend.Prepare(ctx, spec)
	if err != nil {
		return err
	}
	defer s.Close()
	var stderr strings.Builder
	exit, err := s.Run(ctx, sandbox.Command{Script: script, Stderr: &stderr})
	if err == nil && exit.Code != 0 {
		err = fmt.Errorf("a test command exited with %d: %s", exit.Code, strings.TrimSpace(stderr.String()))
	}
	if err == nil && o.Overlay {
		_, err = os.Stat(filepath.Join(spec.Upper, "probe", "file"))
	}
	return err
}
