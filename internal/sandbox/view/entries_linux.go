package view

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/sandbox/fdio"
	"github.com/sluice/sluice/internal/sandbox/guest"
	"github.com/sluice/sluice/internal/sandbox/pathset"
	"github.com/sluice/sluice/internal/sandbox/prelude"
)

const (
	// ShmDir is the third scratch folder, beside /tmp and the home folder.
	ShmDir = sandbox.PrivateDir
	// EmptyDir masks hidden folders, and is the second layer that a read-only overlay needs.
	EmptyDir = guest.RunDir + "/empty"
	// OverlayOptions keep the upper layer a plain tree of whole files and whiteouts, the same for
	// every kind of worker.
	OverlayOptions = "userxattr,redirect_dir=nofollow,metacopy=off,index=off"

	startupFile = guest.RunDir + "/startup"
	varTmp      = "/var/tmp"
)

// InScratch reports whether path lies on a tmpfs that each sandbox has for itself.
func InScratch(path string) bool {
	return pathset.Within(path, sandbox.TmpDir, sandbox.HomeDir, ShmDir)
}

// ScratchInodes is how many files a profile's scratch folders may hold, or 0 for any number.
func ScratchInodes(profile sandbox.Profile) int64 {
	const bytesPerInode, minInodes = 2048, 1024
	if profile.Tmp <= 0 {
		return 0
	}
	return max(profile.Tmp/bytesPerInode, minInodes)
}

// ScratchOptions bound a tmpfs.
func ScratchOptions(profile sandbox.Profile) string {
	const boundless = 1 << 50 // gVisor takes 0 at its word
	return fmt.Sprintf("size=%d,nr_inodes=%d", cmp.Or(profile.Tmp, boundless), ScratchInodes(profile))
}

// EscapeLayer quotes a path for an overlay's options.
func EscapeLayer(path string) string {
	for _, special := range []string{`\`, ",", ":"} {
		path = strings.ReplaceAll(path, special, `\`+special)
	}
	return path
}

// coversOwnPlace reports whether mounting at path would hide a place that the sandbox makes.
func coversOwnPlace(path string) bool {
	return pathset.Within(path, "/proc", guest.CacheDir) || slices.ContainsFunc(
		[]string{sandbox.TmpDir, sandbox.HomeDir, ShmDir, guest.RunDir},
		func(own string) bool { return pathset.Within(own, path) })
}

// Files returns the contents of the generated files, by path. Each is also found under
// [guest.RunDir], and one outside it only covers a file that is already there.
func (p *Plan) Files() map[string]string {
	files := guest.Files(guest.ID(p.UID), guest.ID(p.GID))
	files[startupFile] = prelude.Startup
	return files
}

// Entries returns what the sandbox shows beside the workspace, given the host's system folders and
// toolchains.
func (p *Plan) Entries(host []pathset.Entry) ([]pathset.Entry, error) {
	collides := func(e pathset.Entry) bool {
		return coversOwnPlace(e.Path) || pathset.Within(e.Path, sandbox.WorkspaceDir)
	}
	profile := p.Spec.Profile
	// A toolchain that was uninstalled must not stop every job.
	entries := slices.DeleteFunc(slices.Clone(host), func(e pathset.Entry) bool {
		if profile.Image != nil && !pathset.Within(e.Path, "/sys") {
			return true
		}
		if e.Target == "" {
			fd, err := fdio.OpenResolved(e.Path)
			if err != nil {
				return true
			}
			unix.Close(fd)
		}
		return collides(e)
	})
	for _, path := range profile.ReadOnly {
		traced, err := pathset.Trace(path)
		if err == nil && slices.ContainsFunc(traced, collides) {
			err = errors.New("it would cover a folder of the sandbox's own")
		}
		if err != nil {
			return nil, fmt.Errorf("profile %q cannot show %s: %w", profile.Name, path, err)
		}
		entries = append(entries, traced...)
	}
	taken := []string{"/proc", "/dev", "/sys", sandbox.WorkspaceDir, sandbox.TmpDir, sandbox.HomeDir, guest.RunDir, varTmp}
	if p.Alias != "" {
		taken = append(taken, p.Alias)
		entries = slices.DeleteFunc(entries, func(e pathset.Entry) bool { return pathset.Within(e.Path, p.Alias) })
	}
	// Something that is shown under /var/tmp wins over the link.
	if !pathset.Within(p.Alias, varTmp) && !slices.ContainsFunc(entries, func(e pathset.Entry) bool { return pathset.Within(e.Path, varTmp) }) {
		entries = append(entries, pathset.Entry{Path: varTmp, Target: sandbox.TmpDir})
	}
	if profile.Image != nil {
		for _, e := range entries {
			taken = append(taken, e.Path)
		}
		parts, err := imageParts(profile.Image.Dir, "/", taken)
		if err != nil {
			return nil, fmt.Errorf("read the image of profile %q: %w", profile.Name, err)
		}
		entries = append(entries, parts...)
	}
	return pathset.Minimal(entries), nil
}

// imageParts lists an image's folder in as few entries as leave room for the paths that are taken.
func imageParts(root, dir string, taken []string) (parts []pathset.Entry, err error) {
	children, err := os.ReadDir(root + dir)
	for _, child := range children {
		e := pathset.Entry{Path: filepath.Join(dir, child.Name()), Root: root}
		inTheWay := slices.ContainsFunc(taken, func(path string) bool { return pathset.Within(path, e.Path) })
		var inner []pathset.Entry
		switch {
		case !inTheWay && child.Type() == fs.ModeSymlink:
			e.Target, err = os.Readlink(e.OnHost())
			parts = append(parts, e)
		case !inTheWay:
			parts = append(parts, e)
		case child.IsDir() && !slices.Contains(taken, e.Path):
			inner, err = imageParts(root, e.Path, taken)
			parts = append(parts, inner...)
		}
		if err != nil {
			break
		}
	}
	return parts, err
}

// Masks returns each place where a hidden path would show, and whether it is a folder.
func (p *Plan) Masks(shown []pathset.Entry) map[string]bool {
	shown = slices.DeleteFunc(slices.Clone(shown), func(e pathset.Entry) bool { return e.Root != "" || e.Target != "" })
	masks := map[string]bool{}
	for _, h := range p.Hidden {
		inWorkspace := pathset.Within(h.Path, p.Spec.Workspace)
		if inWorkspace && p.Spec.Live && p.Alias != "" {
			continue // the mirror leaves it out
		} else if inWorkspace && !p.Spec.Live {
			masks[sandbox.WorkspaceDir+strings.TrimPrefix(h.Path, p.Spec.Workspace)] = h.IsDir
		}
		if inWorkspace && p.Alias != "" || pathset.Covers(shown, h.Path) {
			masks[h.Path] = h.IsDir
			continue
		}
		for _, e := range shown {
			if !pathset.Within(e.Path, h.Path) {
				continue
			}
			if info, err := os.Lstat(e.Path); err == nil {
				masks[e.Path] = info.IsDir()
			}
		}
	}
	return masks
}
