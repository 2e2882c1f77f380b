package policy

import (
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/testenv"
	"github.com/sluice/sluice/wire"
)

// tree maps paths to contents.
type tree map[string]string

func (files tree) open(name string) (io.ReadCloser, error) {
	content, ok := files[name]
	if !ok {
		return nil, fs.ErrNotExist
	}
	return io.NopCloser(strings.NewReader(content)), nil
}

func effectsBetween(before, after tree) Effects {
	var changes []wire.Change
	for _, name := range slices.Sorted(maps.Keys(after)) {
		if old, ok := before[name]; !ok {
			changes = append(changes, wire.Change{Path: name, Change: wire.Added})
		} else if old != after[name] {
			changes = append(changes, wire.Change{Path: name, Change: wire.Modified})
		}
	}
	for name := range before {
		if _, ok := after[name]; !ok {
			changes = append(changes, wire.Change{Path: name, Change: wire.Deleted})
		}
	}
	return Effects{Changes: slices.Values(changes), Before: before.open, After: after.open}
}

// afterScript runs a script of the test's own in dir, and returns the files there.
func afterScript(t *testing.T, dir, script string) tree {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "bash", "-ec", script)
	cmd.Dir, cmd.Env = dir, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "GIT_CONFIG_NOSYSTEM=1"}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v: %s", script, err, out)
	}
	files := tree{}
	err := fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			content, _ := os.ReadFile(filepath.Join(dir, name)) // a link to a folder stays empty
			files[name] = string(content)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return files
}

func TestEffectsOfRealGit(t *testing.T) {
	testenv.Need(t, "git", "bash")
	const allowed, removal, code = "allow medium", "approve git-removal", "approve git-code"
	const setUp = `git init -q . && git config user.name dev && git config user.email dev@example.com &&
		git config maintenance.auto false && git config core.editor vi && echo a > a && git add a && git commit -qm a`
	const unreachable = "echo lost | git hash-object -w --stdin"
	for _, c := range []struct{ prepare, script, want string }{
		{"", "git init -q sub", allowed},
		{"", "git init -q --bare mirror.git", allowed},
		{"", "git clone -q . copy", allowed},
		{"", "git config user.name other; git config alias.co checkout; git config core.fsmonitor false", allowed},
		{"", "git remote add origin https://git.example.com/a.git; git branch config; git branch hooks/pre-commit", allowed},
		{"", "echo b >> a; git commit -qam b; git stash -q; git reset -q --hard HEAD~", allowed},
		{"", "git gc -q --prune=now", allowed},
		{"git gc -q; echo b >> a; git commit -qam b", "git gc -q", allowed},
		{unreachable, "git prune", allowed},
		{"git clone -q --no-local . sub", "mv sub moved; git -C moved branch new", allowed},
		{"git clone -q --no-local . sub", "mv sub moved; rm moved/.git/refs/heads/*", removal},
		{"git clone -q --no-local . sub", "mv sub moved; for f in moved/.git/objects/pack/*; do mv $f x; : > $f; done", removal},
		{"git clone -q --no-local . sub", "rm -rf sub; git init -q moved", removal},
		{"git gc -q;" + unreachable, "git gc -q --prune=now", allowed},
		{"git rev-list --objects --all | git pack-objects -q .git/objects/pack/pack", "git -C . prune-packed", allowed},
		{"git config core.hooksPath .husky/_", "mkdir .husky; echo x > .husky/README.md", allowed},
		{"git config include.path ../shared", "git config -f shared user.name other", allowed},
		{"", "mkdir -p src/hooks; echo x | tee src/hooks/pre-commit src/config .gitconfig", allowed},
		{"echo x > .git/hooks/pre-commit", "rm .git/hooks/pre-commit", allowed},
		{"", "rm -rf .git", removal},
		{"", "mv .git old", removal},
		{"", "rm -rf .git; git init -q .", removal},
		{unreachable, "git prune; rm -rf .git/objects/??", removal},
		{"", "rm -rf .git; git init -q .; git gc -q", removal},
		{"git init -q sub", "rm -rf sub", removal},
		{"", "echo x > .git/hooks/pre-commit", code},
		{"", "rm -rf .git/hooks; mkdir h; ln -s ../h .git/hooks", code},
		{"", "git config core.hooksPath h", code},
		{"", "git config core.editor ./x", code},
		{"", "git config alias.st '!./x'", code},
		{"", "git config alias.st '-c core.pager=./x log'", code},
		{"", "git config filter.a.clean ./x", code},
		{"", "git config diff.a.textconv ./x", code},
		{"", "git config credential.https://example.com.helper ./x", code},
		{"", "git config include.path ../more", code},
		{"", `git config 'includeIf.gitdir:/.path' ../more`, code},
		{"", `printf '[CORE] fsMonitor = "./\\\nx" ; c\n' >> .git/config; test "$(git config core.fsmonitor)" = ./x`, code},
		{"", `printf '[core]\npager = ./x\n' > .git/config.worktree`, code},
		{"git init -q --bare .git/modules/m", "git config -f .git/modules/m/config core.pager ./x", code},
		{"", "git init -q --bare b; git -C b config core.pager ./x", code},
		{"", "mkdir sub; echo 'gitdir: ../elsewhere' > sub/.git", code},
		{"", "echo ../elsewhere > .git/commondir", code},
		{"", "mkdir .git/rebase-merge; echo 'exec ./x' > .git/rebase-merge/git-rebase-todo", code},
		{"git config core.hooksPath .husky/_", "mkdir .husky; echo x > .husky/pre-commit", code},
		{"git config include.path ../.gitconfig", "git config -f .gitconfig core.pager ./x", code},
		{"git config core.hooksPath .husky/_", "mkdir -p .husky/_; echo x > .husky/_/h", code},
		{"git config include.path ../a1; git config -f a1 include.path a2", "git config -f a2 core.pager ./x", code},
		{"git config include.path ../a1; git config -f a1 core.hooksPath h", "mkdir h; echo x > h/pre-push", code},
		{"git init -q --separate-git-dir .git/m sub; echo 'gitdir: ../.git/m' > sub/.git; git -C sub config core.hooksPath h", "mkdir sub/h; echo x > sub/h/pre-push", code},
		{"git init -q --bare b", "echo x > b/hooks/update", code},
		{"git init -q --bare b; git -C b config core.pager ./x; mv b/HEAD h", "mv h b/HEAD", code},
	} {
		t.Run(c.script, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			before := afterScript(t, dir, setUp+"\n"+c.prepare)
			equal(t, "outcome", outcome(Default().JudgeEffects(Request{Intent: wire.Intent{Command: c.script}}, effectsBetween(before, afterScript(t, dir, c.script)))), c.want)
		})
	}
}

func TestEffectRules(t *testing.T) {
	p := parse(t, `
roles: {docs: {writes: [docs/, "*.md"]}}
effects:
  - {name: env, decision: deny, reason: r, match: {paths: ["**/.env"], agents: ["!lead"]}}
  - {name: mass, decision: approve, reason: r, match: {changes: [deleted], paths: ["!build/"], more_than: 2}}
`)
	for _, c := range []struct {
		request       Request
		before, after tree
		want          string
	}{
		{Request{}, nil, tree{"app/.env": ""}, "deny env"},
		{Request{}, tree{".env": ""}, nil, "deny env"},
		{Request{Agent: "lead"}, nil, tree{".env": ""}, "allow medium"},
		{Request{}, tree{"a": "", "b": "", "build/c": ""}, tree{"d": ""}, "allow medium"},
		{Request{}, tree{"a": "", "b": "", "c": ""}, nil, "approve mass"},
		{Request{Role: "docs"}, nil, tree{"docs/a/b.png": "", "README.md": "", "docs/": ""}, "allow medium"},
		{Request{Role: "docs"}, nil, tree{"docs/a": "", "src/a.md": ""}, "deny role"},
		{Request{Role: "read-only"}, nil, tree{"a": ""}, "deny role"},
		{Request{Role: "gone"}, nil, tree{"a": ""}, "deny role"},
		{Request{}, nil, tree{"sub/.git/": ""}, "allow medium"},
		{Request{}, nil, tree{".GIT/Hooks/pre-push": ""}, "approve git-code"},
		{Request{}, nil, tree{".git/config": "[unclosed"}, "approve git-code"},
	} {
		got := p.JudgeEffects(c.request, effectsBetween(c.before, c.after))
		equal(t, fmt.Sprint(c.before, c.after), outcome(got), c.want)
		equal(t, "scopes", got.Scopes, nil)
	}
	equal(t, "tester", p.JudgeEffects(Request{Role: "tester"}, effectsBetween(nil, tree{"a": ""})).Discard, true)
}

func FuzzGitConfig(f *testing.F) {
	f.Add("[a \"b\\\"\"]\n\tc = \"d\\\n\" # e\n[f.g]h\n")
	f.Fuzz(func(t *testing.T, text string) {
		if settings, _ := parseGitConfig(text); len(settings) > len(text) {
			t.Errorf("%d settings from %d bytes", len(settings), len(text))
		}
	})
}

func BenchmarkJudgeEffects(b *testing.B) {
	for _, n := range []int{1, 200_000} {
		files := tree{}
		for i := range n {
			files[fmt.Sprintf("node_modules/p%d/lib/index.js", i)] = ""
		}
		effects := effectsBetween(nil, files)
		b.Run(fmt.Sprint("files=", n), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				Default().JudgeEffects(Request{}, effects)
			}
		})
	}
}
