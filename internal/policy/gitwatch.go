package policy

import (
	"errors"
	"io"
	"io/fs"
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
	// alias is the workspace's folder on its host, or empty.
	alias string
	// history holds, for each repository, what happened to its objects and refs.
	history map[string]*historyChanges
	// steering holds, by work tree, the paths that its repository's settings name.
	steering map[string]*steering
	// commands returns what the job's text says that it ran.
	commands func() []shell.Command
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
		return inGit || strings.HasSuffix(dir, ".git") || g.has(g.effects.After, path.Join(dir, "HEAD"))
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
	case path.Base(name) == "HEAD" && !inGit && !g.has(g.effects.Before, name):
		return g.wakesRepository(dir)
	case strings.EqualFold(path.Base(dir), "hooks") && (inGit || isHookName(base)) && isRepository(path.Dir(dir)):
		return !strings.HasSuffix(base, ".sample")
	}
	// Any file may matter to the workspace's own repository. For those further down, only the
	// usual names are worth the search.
	root, likely := ".", isHookName(base) || strings.Contains(base, "config") || strings.HasSuffix(base, ".inc")
	if likely {
		root = path.Clean(dir)
	}
	for ; ; root = path.Dir(root) {
		switch s := g.steeringOf(root); {
		case s.isHook(dir, base):
			return true
		case s.includes[name]:
			return g.gainsRunningSetting(name)
		case root == "." || root == "/":
			return false
		}
	}
}

var hookNames = []string{
	"applypatch-msg", "pre-applypatch", "post-applypatch", "pre-commit", "pre-merge-commit", "prepare-commit-msg",
	"commit-msg", "post-commit", "pre-rebase", "post-checkout", "post-merge", "pre-push", "pre-receive", "update",
	"proc-receive", "post-receive", "post-update", "reference-transaction", "push-to-checkout", "pre-auto-gc",
	"post-rewrite", "sendemail-validate", "fsmonitor-watchman", "post-index-change",
}

func isHookName(name string) bool { return slices.Contains(hookNames, name) }

// wakesRepository reports whether a new HEAD makes a bare repository of a folder that already holds code for git.
func (g *gitWatch) wakesRepository(dir string) bool {
	content, err := g.read(g.effects.After, path.Join(dir, "config"))
	settings, _ := parseGitConfig(content)
	return err != nil && !errors.Is(err, fs.ErrNotExist) ||
		slices.ContainsFunc(settings, func(s gitSetting) bool { return shell.GitSettingRuns(s.key, s.value) }) ||
		slices.ContainsFunc(hookNames, func(hook string) bool { return g.has(g.effects.After, path.Join(dir, "hooks", hook)) })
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

func (g *gitWatch) has(open func(string) (io.ReadCloser, error), name string) bool {
	if open == nil {
		return true
	}
	file, err := open(name)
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
