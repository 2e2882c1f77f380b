package view

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/sandbox/pathset"
)

// maxScratch bounds the scratch folders of one sandbox.
const maxScratch = 256

func checkLive(spec sandbox.Spec) error {
	switch {
	case !spec.Live && len(spec.Scratch) > 0:
		return errors.New("only a live workspace has scratch folders")
	case spec.Live && (spec.Upper != "" || spec.Work == "" || pathset.Within(spec.Workspace, spec.Work)):
		return errors.New("a live workspace needs a work folder of its own, and has no upper layer")
	case len(spec.Scratch) > maxScratch:
		return fmt.Errorf("it has %d scratch folders, and %d is the most", len(spec.Scratch), maxScratch)
	}
	for _, dir := range spec.Scratch {
		if !filepath.IsLocal(dir) || filepath.Clean(dir) == "." || strings.ContainsRune(dir, 0) {
			return fmt.Errorf("the scratch folder %q is not a relative path below the workspace", dir)
		}
	}
	return nil
}

// planLive finds what a mirror must leave out, and keeps the scratch folders that can be mounted.
func (h *Host) planLive(p *Plan) {
	workspace := p.Spec.Workspace
	var omitted, scratch []pathset.Entry
	for _, path := range h.hidden {
		if path = resolveExisting(path); pathset.Within(path, workspace) {
			omitted = append(omitted, pathset.Entry{Path: path})
			p.Omitted = append(p.Omitted, strings.TrimPrefix(path, workspace+"/"))
		}
	}
	for _, dir := range p.Spec.Scratch {
		// A link on the way may lead to another place in the workspace. The folder itself is covered.
		path := filepath.Join(workspace, dir)
		path = filepath.Join(resolveExisting(filepath.Dir(path)), filepath.Base(path))
		if path != workspace && pathset.Within(path, workspace) && !pathset.Covers(omitted, path) && canHoldFolders(filepath.Dir(path)) {
			scratch = append(scratch, pathset.Entry{Path: path})
		}
	}
	p.Spec.Scratch = nil
	for _, e := range pathset.Minimal(scratch) {
		p.Spec.Scratch = append(p.Spec.Scratch, strings.TrimPrefix(e.Path, workspace+"/"))
	}
}

// resolveExisting resolves the symlinks in as much of a path as exists.
func resolveExisting(path string) string {
	if resolved, err := resolve(path); err == nil {
		return resolved
	}
	return filepath.Join(resolveExisting(filepath.Dir(path)), filepath.Base(path))
}

// canHoldFolders reports whether path is a folder, or could be made as one.
func canHoldFolders(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.IsDir() || errors.Is(err, os.ErrNotExist) && canHoldFolders(filepath.Dir(path))
}

// ScratchDirs returns the scratch folders as a command sees them.
func (p *Plan) ScratchDirs() (dirs []string) {
	for _, dir := range p.Spec.Scratch {
		dirs = append(dirs, filepath.Join(sandbox.WorkspaceDir, dir))
	}
	return dirs
}
