package policy

import (
	"errors"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/shell"
	"github.com/sluice/sluice/wire"
)

// maxGitConfig is the largest git config that is read. A larger one counts as running code.
const maxGitConfig = 1 << 20

// gitWatch finds the changes that destroy a repository, or that the host's git would execute.
// What it cannot read, it reports.
type gitWatch struct {
	effects *Effects
	report  func(detected string, change wire.Change)
	// history holds, for each repository, what happened to its objects.
	history map[string]*objectChanges
}

type objectChanges struct {
	deleted  *wire.Change
	repacked bool
	reported bool
}

// splitGitDir splits a path after its last .git, in any letter case.
func splitGitDir(name string) (dir, inside string, ok bool) {
	for end := len(name); end > 0; {
		start := strings.LastIndexByte(name[:end], '/') + 1
		if end-start == 4 && strings.EqualFold(name[start:end], ".git") {
			return name[:end], name[min(end+1, len(name)):], true
		}
		end = start - 1
	}
	return "", "", false
}

func (g *gitWatch) see(change wire.Change) {
	if strings.HasSuffix(change.Path, "/") {
		return // an empty folder holds neither history nor code
	}
	dir, inside, inGit := splitGitDir(change.Path)
	if inGit {
		g.seeHistory(dir, inside, change)
	}
	if change.Change != wire.Deleted && g.runs(change.Path, inside, inGit) {
		g.report(detectGitCode, change)
	}
}

func (g *gitWatch) seeHistory(dir, inside string, change wire.Change) {
	deleted := change.Change == wire.Deleted
	gone := deleted && (inside == "" || inside == "HEAD" || inside == "objects")
	lost := deleted && strings.HasPrefix(inside, "objects/") && !strings.Contains(inside, "tmp_") && !strings.HasPrefix(inside, "objects/info/")
	repacked := !deleted && (inside == "packed-refs" || strings.HasPrefix(inside, "objects/pack/") || inside == "objects/info/packs")
	if !gone && !lost && !repacked {
		return
	}
	if g.history == nil {
		g.history = map[string]*objectChanges{}
	}
	h := g.history[dir]
	if h == nil {
		h = &objectChanges{}
		g.history[dir] = h
	}
	switch h.repacked = h.repacked || repacked; {
	case gone && !h.reported:
		h.reported = true
		g.report(detectGitRemoval, wire.Change{Path: dir, Change: wire.Deleted})
	case lost && h.deleted == nil:
		h.deleted = &wire.Change{Path: dir + "/objects", Change: wire.Deleted}
	}
}

// finish reports objects that went without being repacked, as in `rm -rf .git && git init`.
func (g *gitWatch) finish() {
	if g.history == nil {
		return
	}
	for _, dir := range slices.Sorted(maps.Keys(g.history)) {
		if h := g.history[dir]; h.deleted != nil && !h.repacked && !h.reported {
			g.report(detectGitRemoval, *h.deleted)
		}
	}
}

// runs reports whether the host's git would execute something because this file was written.
func (g *gitWatch) runs(name, inside string, inGit bool) bool {
	dir, base := path.Split(name)
	dir, base = strings.TrimSuffix(dir, "/"), strings.ToLower(base)
	// A branch may have any name.
	if inGit && (strings.HasPrefix(inside, "refs/") || strings.HasPrefix(inside, "logs/") || strings.HasPrefix(inside, "objects/")) {
		return false
	}
	// Git also takes any folder with a HEAD for a bare repository.
	isRepository := func(dir string) bool {
		return inGit || strings.HasSuffix(dir, ".git") || g.exists(path.Join(dir, "HEAD"))
	}
	switch {
	case inGit && inside == "", base == "hooks" && isRepository(dir):
		return true // a file or link that sends git elsewhere
	case inGit && base == "git-rebase-todo":
		content, err := g.read(g.effects.After, name)
		return err != nil || slices.ContainsFunc(strings.Split(content, "\n"), func(line string) bool {
			words := strings.Fields(line)
			return len(words) > 0 && (words[0] == "exec" || words[0] == "x")
		})
	case base == "commondir" && isRepository(dir):
		content, err := g.read(g.effects.After, name)
		return err != nil || strings.TrimSpace(content) != "../.." || !strings.Contains(inside, "worktrees/")
	case (base == "config" || base == "config.worktree") && isRepository(dir):
		return g.gainsRunningSetting(name)
	case strings.EqualFold(path.Base(dir), "hooks") && (inGit || isHookName(base)) && isRepository(path.Dir(dir)):
		return !strings.HasSuffix(base, ".sample")
	case isHookName(base):
		return g.isHooksPath(dir)
	case strings.HasSuffix(base, "gitconfig"):
		return g.isIncluded(name) && g.gainsRunningSetting(name)
	}
	return false
}

func isHookName(name string) bool {
	switch name {
	case "applypatch-msg", "pre-applypatch", "post-applypatch", "pre-commit", "pre-merge-commit", "prepare-commit-msg",
		"commit-msg", "post-commit", "pre-rebase", "post-checkout", "post-merge", "pre-push", "pre-receive", "update",
		"proc-receive", "post-receive", "post-update", "reference-transaction", "push-to-checkout", "pre-auto-gc",
		"post-rewrite", "sendemail-validate", "fsmonitor-watchman", "post-index-change":
		return true
	}
	return false
}

// isHooksPath reports whether a repository around dir takes its hooks from there, or from a
// folder in there that passes them on, as husky's does.
func (g *gitWatch) isHooksPath(dir string) bool {
	return g.anySetting(dir, func(root string, s gitSetting) bool {
		hooks := path.Join(root, s.value)
		if path.IsAbs(s.value) {
			return s.key == "core.hookspath" && strings.HasSuffix(path.Clean(s.value), "/"+dir)
		}
		return s.key == "core.hookspath" && (hooks == path.Clean(dir) || hooks == path.Join(dir, "_"))
	})
}

func (g *gitWatch) isIncluded(name string) bool {
	return g.anySetting(path.Dir(name), func(root string, s gitSetting) bool {
		return strings.HasPrefix(s.key, "include") && path.Join(root, ".git", s.value) == name
	})
}

// anySetting tries the settings of each repository that holds dir.
func (g *gitWatch) anySetting(dir string, holds func(root string, s gitSetting) bool) bool {
	for root := path.Clean(dir); ; root = path.Dir(root) {
		if content, err := g.read(g.effects.After, path.Join(root, ".git/config")); err == nil {
			settings, _ := parseGitConfig(content)
			if slices.ContainsFunc(settings, func(s gitSetting) bool { return holds(root, s) }) {
				return true
			}
		}
		if root == "." || root == "/" {
			return false
		}
	}
}

func (g *gitWatch) gainsRunningSetting(name string) bool {
	content, err := g.read(g.effects.After, name)
	after, ok := parseGitConfig(content)
	if err != nil || !ok {
		return true
	}
	content, _ = g.read(g.effects.Before, name)
	before, _ := parseGitConfig(content)
	had := make(map[gitSetting]bool, len(before))
	for _, s := range before {
		had[s] = true
	}
	return slices.ContainsFunc(after, func(s gitSetting) bool { return !had[s] && shell.GitSettingRuns(s.key, s.value) })
}

func (g *gitWatch) exists(name string) bool {
	if g.effects.After == nil {
		return true
	}
	file, err := g.effects.After(name)
	if err == nil {
		file.Close()
	}
	return !errors.Is(err, fs.ErrNotExist)
}

func (g *gitWatch) read(open func(string) (io.ReadCloser, error), name string) (string, error) {
	if open == nil {
		return "", errors.ErrUnsupported
	}
	file, err := open(name)
	if err != nil {
		return "", err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, maxGitConfig+1))
	if len(content) > maxGitConfig {
		return "", errors.New("too large")
	}
	return string(content), err
}
