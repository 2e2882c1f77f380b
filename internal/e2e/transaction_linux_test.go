package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/sluice/sluice/internal/stacktest"
	"github.com/sluice/sluice/internal/testenv"
	"github.com/sluice/sluice/wire"
)

// Scripts that describe a tree: with and without modification times.
const (
	shape     = `find . -printf '%p %y %m %l\0' | sort -z; find . -type f -readable -print0 | sort -z | xargs -0r md5sum`
	withTimes = shape + `; find . -mindepth 1 -type f -printf '%p %T@\0' | sort -z`
)

func TestApplyModes(t *testing.T) {
	s := start(t, stacktest.Options{})
	for i, c := range []struct {
		apply   wire.Apply
		then    string
		applied bool
	}{
		{"", "false", true}, {wire.ApplyAlways, "sleep 60", true}, {wire.ApplyNever, "true", false},
		{wire.ApplyOnSuccess, "true", true}, {wire.ApplyOnSuccess, "false", false}, {wire.ApplyOnSuccess, "sleep 60", false},
	} {
		name := fmt.Sprint("f", i)
		result := s.Do(wire.Intent{Command: "echo x > " + name + "; " + c.then, Apply: c.apply, Timeout: 2})
		equal(t, fmt.Sprint(result.Changes, result.Applied), fmt.Sprintf("[{%s added}] %t", name, c.applied))
		equal(t, s.Read(name) == "x\n", c.applied)
		holds(t, s.Sluice("diff", result.ID), "+x\n")
	}
	same := s.Run(": >> f0")
	equal(t, fmt.Sprint(same.Changes, same.Applied), "[] false")
	many := s.Run("touch n{1..500}")
	equal(t, len(many.Changes) < 500 && many.ChangeTotals.Added == 500, true)
}

func TestDiffIsForGitApply(t *testing.T) {
	testenv.Need(t, "git")
	s := start(t, stacktest.Options{})
	s.Bash("git init -q; seq 50 > edited; echo bye > gone; echo x > 'a b'")
	const change = `sed -i 25d edited; rm gone; chmod +x 'a b'; mkdir d; seq 200000 > d/long; printf 'no end' > $'new\nline'; ln -s edited link`
	dry := s.Do(wire.Intent{Command: change, Apply: wire.ApplyNever})
	s.Bash("cp -a . ../copy")
	s.Bash("git apply " + s.Write("../patch", s.Sluice("diff", dry.ID)))
	equal(t, s.Bash(shape), s.Bash("cd ../copy; "+change+"; "+shape))
	holds(t, s.Sluice("diff", s.Run(`printf '\0\1\2' > logo.png`).ID), "logo.png", "3 bytes")
}

func TestUndo(t *testing.T) {
	s := start(t, stacktest.Options{})
	first, second := s.Run("echo 1 > f; mkdir empty"), s.Run("echo 2 >> f; echo x > g")
	holds(t, s.Try("undo", first.ID).Stderr, "conflict", "f")
	holds(t, s.Sluice("undo", "--dry-run", second.ID), "not applied", "g")
	equal(t, s.Read("g"), "x\n")

	undo := decode[wire.Result](t, s.Sluice("undo", "--json", "--since", first.ID))
	equal(t, s.Bash("ls -A"), "")
	holds(t, s.Sluice("log"), "undo --since "+first.ID)
	s.Sluice("undo", undo.ID)
	equal(t, s.Bash("ls -A; cat f"), "empty\nf\ng\n1\n2\n")

	reader := s.Run("ls")
	holds(t, s.Try("undo", reader.ID).Stderr, "nothing to undo")
	s.Run("rm g")
	s.Sluice("undo", "--since", reader.ID)
	equal(t, s.Read("g"), "x\n")

	edit := s.Run("echo 3 >> f; touch h")
	s.Write("f", "by a person")
	holds(t, s.Try("undo", edit.ID).Stderr, "conflict", ": f;")
	equal(t, s.Read("f")+s.Read("h"), "by a person")
	holds(t, s.Try("undo", "unknown").Stderr, "no job unknown")
}

func TestUndoHistoryIsBounded(t *testing.T) {
	s := start(t, stacktest.Options{Config: "undo: {max_size: 64KiB}"})
	s.Bash("head -c 1M /dev/urandom | tee a > b")
	old, newest := s.Run("rm a"), s.Run("rm b")
	stacktest.Eventually(t, "the old record has gone", func() bool { return s.Try("diff", old.ID).Code != 0 })
	holds(t, s.Try("undo", old.ID).Stderr, "expired")
	s.Undo(newest.ID)
	equal(t, s.Bash("ls"), "b\n")
}

func TestAPersonEditsMeanwhile(t *testing.T) {
	s := start(t, stacktest.Options{})
	during := func(id, command, edited string) wire.Result {
		s.Bash("rm -f ../state/worker/cache/*/*/go")
		job := s.Submit(wire.Intent{ID: id, Command: command + "; echo waiting; until test -e ~/.cache/go; do sleep 0.02; done"})
		stacktest.Eventually(t, "it waits", func() bool { return strings.Contains(steps(s, id), "streaming") })
		s.Write(edited, "person\n")
		s.Bash("cd ../state/worker/cache/*/default; touch go")
		return s.Result(job)
	}
	s.Bash("echo old | tee a b > c")
	s.Expect(during("apart", "echo agent > a", "b"), wire.StatusCompleted, "")
	s.Expect(during("same", "echo agent > c; touch d", "c"), wire.StatusConflict, "c")
	equal(t, s.Bash("ls; cat a b c"), "a\nb\nc\nagent\nperson\nperson\n")
	holds(t, s.Sluice("diff", "--raw", "same"), "+agent\n")
}

func TestAMountBelowTheWorkspaceIsRefused(t *testing.T) {
	s := start(t, stacktest.Options{})
	below := filepath.Dir(s.Write("data/f", ""))
	if err := syscall.Mount("tmpfs", below, "tmpfs", 0, ""); os.Geteuid() != 0 {
		t.Skip("mounting needs root")
	} else {
		stacktest.Must(t, err)
	}
	defer func() { stacktest.Must(t, syscall.Unmount(below, syscall.MNT_DETACH)) }()
	for _, command := range []string{"touch g", "ls data"} {
		s.Expect(s.Do(wire.Intent{Command: command}), wire.StatusFailed, below)
	}
}

func TestRealToolsDoNotNoticeTheOverlay(t *testing.T) {
	const commit = "git add -A && git commit -qm step"
	forEachUser(t, func(t *testing.T, stack *stacktest.Stack) {
		for tool, steps := range map[string][]string{
			"git": {
				"git init -qb main && seq 9 > a && " + commit,
				"git switch -qc topic && echo b > b && " + commit + " && git switch -q main && sed -i 1d a && " + commit,
				"git rebase -q main topic && git mv a c && " + commit,
				"git gc -q --prune=now && git fsck --strict && git diff-index --quiet HEAD",
				"git init -q inner && cd inner && touch x && " + commit,
				"mv inner moved && git -C moved fsck && test $(git log --oneline | wc -l) = 4",
			},
			"go": {
				`go mod init example.com/m && printf 'package m\nfunc F() int { return 1 }\n' > m.go && go build -o m.a .`,
				"sed -i s/1/2/ m.go && cp m.a old.a && go build -o m.a . && ! cmp -s m.a old.a",
			},
			"npm": {
				`mkdir dep && echo '{"name": "dep", "version": "1.0.0"}' > dep/package.json && echo 'exports.n = 1' > dep/index.js &&
					echo {} > package.json && npm install --offline --install-links --no-audit ./dep`,
				`sed -i s/1.0.0/2.0.0/ dep/package.json && npm install --offline --install-links --no-audit ./dep && grep -q 2.0.0 node_modules/dep/package.json`,
			},
			"python3": {
				`python3 -m venv --without-pip venv && echo 'N = 1' > "$(echo venv/lib/*/site-packages)/mod.py"`,
				`. venv/bin/activate && python -c 'import mod, os; os.rename("venv/include", "headers"); assert mod.N'`,
			},
			"sqlite3": {
				"sqlite3 db 'pragma journal_mode=wal; create table t(n); insert into t values (1)'",
				"test $(sqlite3 db 'insert into t values (2); vacuum; select sum(n) from t') = 3",
			},
			"cargo": {"cargo init -q --lib --vcs none --name m && cargo build -q --offline", "echo >> src/lib.rs && cargo build -q --offline"},
		} {
			t.Run(tool, func(t *testing.T) {
				s := stack.AddWorkspace(t)
				if found := s.Do(wire.Intent{Command: "command -v " + tool}); *found.ExitCode != 0 && (tool == "cargo" || s.UID != 0) {
					t.Skip("this user has no " + tool)
				}
				testenv.Need(t, tool)
				var done []string
				for _, step := range steps {
					done = append(done, s.Expect(s.Do(wire.Intent{Command: step, Timeout: 200}), wire.StatusCompleted, "").ID)
				}
				s.Sluice("undo", "--since", done[0])
				equal(t, s.Bash("ls -A"), "")
			})
		}
	})
}

// operations returns a script of random file operations, each of which may fail.
func operations(random *rand.Rand, n int) string {
	names := []string{"a", "b", "'c d'", `$'e\nf'`, `$'g\xff'`}
	path := func() string {
		p := names[random.IntN(len(names))]
		for random.IntN(2) == 0 {
			p += "/" + names[random.IntN(3)]
		}
		return p
	}
	forms := []string{
		"echo %[3]d > %[1]s", "echo %[3]d >> %[1]s", "mkdir -p %[1]s", "mkdir -p %[1]s; echo %[3]d > %[1]s/a", "rm -rf %[1]s", "mv -T %[1]s %[2]s",
		`perl -e 'rename $ARGV[0], $ARGV[1]' %[1]s %[2]s`, "ln -sT nowhere %[1]s", "chmod 750 %[1]s", "sed -i s/1/x/ %[1]s",
		"rm -rf %[1]s; mkdir %[1]s", "rm -rf %[1]s; echo %[3]d > %[1]s", "chmod 755 %[1]s; touch %[1]s/b; chmod 555 %[1]s",
	}
	var script strings.Builder
	for range n {
		fmt.Fprintf(&script, forms[random.IntN(len(forms))]+"\n", path(), path(), random.IntN(1000))
	}
	return "set +e; exec 2>/dev/null\n" + script.String() + "true"
}

func TestRandomOperationsMatchAPlainCopy(t *testing.T) {
	testenv.Need(t, "perl")
	forEachUser(t, func(t *testing.T, stack *stacktest.Stack) {
		for seed := range uint64(4) {
			random := rand.New(rand.NewPCG(seed, 0))
			s, plain := stack.AddWorkspace(t), stack.AddWorkspace(t)
			inPlain := func(script string) {
				if os.Geteuid() == 0 && s.UID == 0 { // a command does not have root's right to ignore modes
					stacktest.Succeed(t, plain.Exec("setpriv", "--bounding-set=-all", "--inh-caps=-all", "bash", "-c", script))
				} else {
					plain.Bash(script)
				}
			}
			setUp := operations(random, 30)
			s.Run(setUp)
			inPlain(setUp)
			var trees, jobs []string
			for range 4 {
				script, before := operations(random, 12), s.Bash(withTimes)
				result := s.Run(script)
				if inPlain(script); s.Bash(shape) != plain.Bash(shape) {
					t.Fatalf("seed %d:\n%s\ngave %q\nwant %q", seed, script, s.Bash(shape), plain.Bash(shape))
				}
				if result.Applied {
					trees, jobs = append(trees, before), append(jobs, result.ID)
				}
			}
			for i, job := range slices.Backward(jobs) {
				s.Undo(job)
				equal(t, s.Bash(withTimes), trees[i])
			}
		}
	})
}

func TestCopy(t *testing.T) {
	s := start(t, stacktest.Options{Policy: "effects: [{name: keep-out, decision: deny, reason: it is protected, match: {paths: [locked/]}}]"})
	s.Sluice("agent", "add", "writer", "--role", "coder")
	s.Sluice("agent", "add", "reader", "--role", "read-only")
	s.Sluice("workspace", "add", ".", "--agents", "writer,reader")
	s.Bash(`mkdir -p ../tree/{empty,sub} ../back into; cd ../tree; seq 400000 | gzip > "it's big"; head -c 512k /dev/zero > sub/exact; : > sub/none
		echo 'echo hi' > ./-run; chmod +x ./-run; ln -s sub link`)

	copied := decode[wire.Result](t, s.Sluice("cp", "--json", "--agent", "writer", "../tree", ":copy"))
	equal(t, s.Bash("cd copy; "+shape), s.Bash("cd ../tree; "+shape))
	s.Sluice("cp", "--agent", "reader", "project:copy", "../back")
	equal(t, s.Bash("cd ../back/copy; "+shape), s.Bash("cd ../tree; "+shape))
	s.Sluice("undo", "--agent", "writer", copied.ID)

	for dest, lands := range map[string]string{":into": "into/-run", ":new/": "new/-run", ":": "-run", ":deep/er/name": "deep/er/name"} {
		s.Sluice("cp", "../tree/-run", dest)
		equal(t, s.Bash("./"+lands), "hi\n")
	}
	s.Sluice("cp", "../tree/sub/exact", ":")
	s.Sluice("cp", ":exact", "../renamed")
	s.Sluice("cp", ":-run", "../back/")
	s.Bash("cmp ../renamed ../tree/sub/exact; test -x ../back/-run")

	s.Write("keys", token)
	for message, args := range map[string][]string{
		"it is protected": {"../renamed", ":locked/f"},
		"system files":    {"../renamed", ":/etc/passwd"},
		"role read-only":  {"--agent", "reader", "../renamed", ":f"},
		"secret":          {":keys", "../out"},
		"No such file":    {":missing", "../out"},
		"no such file":    {"../missing", ":"},
		"WORKSPACE:PATH":  {"a", "b"},
	} {
		output := s.Try(append([]string{"cp"}, args...)...)
		holds(t, output.Stderr, message)
		equal(t, output.Code != 0, true)
	}
	equal(t, s.Read("../out"), stacktest.Absent)
}

func TestUploadedInputIsPinned(t *testing.T) {
	s := start(t, stacktest.Options{})
	c := s.Client("default")
	ref, err := c.Upload(s.Context(), strings.NewReader("approved"))
	stacktest.Must(t, err)
	job := s.Submit(wire.Intent{ID: "held", Command: "cat > f", StdinObject: ref, RiskLevel: wire.RiskHigh})
	request(t, s.Conn("agents", "default"), "sluice.api.default.upload", fmt.Sprintf(`{"object": %q, "base64": "b3RoZXI="}`, ref.Name()))
	s.Sluice("agent", "add", "other")
	holds(t, s.Client("other").Download(s.Context(), ref.Name(), new(strings.Builder)).Error(), "no part 0")
	s.Sluice("approve", "held")
	s.Expect(s.Result(job), wire.StatusFailed, "SHA-256")
	stacktest.Eventually(t, "the input is removed", func() bool { return c.Download(s.Context(), ref.Name(), new(strings.Builder)) != nil })
}
