//go:build linux

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/sluice/sluice/internal/stacktest"
	"github.com/sluice/sluice/wire"
)

var (
	_ = topic("commit", smallChange)
	_ = topic("tools", realTools)
	_ = topic("unpack", largeChange)
)

// plant makes n small files under dir, a hundred to a folder.
func plant(b *bench, dir string, n int) {
	for i := range n {
		folder := filepath.Join(dir, fmt.Sprintf("d%d", i/100))
		if i%100 == 0 {
			stacktest.Must(b, os.MkdirAll(folder, 0o755))
		}
		stacktest.Must(b, os.WriteFile(filepath.Join(folder, fmt.Sprintf("f%d", i%100)), fmt.Appendf(nil, "file %d\n", i), 0o644))
	}
}

func smallChange(b *bench) {
	stack := stacktest.Start(b, stacktest.Options{})
	small, large := stack.AddWorkspace(b), stack.AddWorkspace(b)
	plant(b, small.Workspace, 100)
	plant(b, large.Workspace, 100_000)
	const checkpoint = "git add -A && git write-tree"
	large.Bash("git init -q && git config core.compression 0 && git config core.bigFileThreshold 1 && " + checkpoint)
	syscall.Sync()

	var last wire.Result
	change := func(s *stacktest.Stack) func() { return func() { last = s.Run("echo more >> d0/f0") } }
	undo := func(s *stacktest.Stack) func() { return func() { s.Undo(last.ID) } }
	times := race(100, refill, change(large), undo(large), change(small), undo(small))
	b.atMost("a one-file change among 100,000 files", times[0].median(), "among 100", times[2].median(), 1.2)
	b.atMost("its undo", times[1].median(), "among 100", times[3].median(), 1.2)

	times = race(10, refill, change(large), process(large, "bash", "-c", checkpoint))
	b.atMost("that change", times[0].median(), "a git checkpoint", times[1].median(), 0.1)
}

// realTools works on the source of Go's standard library as a git repository, and on a clone of this one.
func realTools(b *bench) {
	stack := stacktest.Start(b, stacktest.Options{})
	compare := func(s *stacktest.Stack, what, command, empty string, tier wire.Tier) {
		if result := s.Expect(s.Do(wire.Intent{Command: command, Timeout: wire.MaxTimeout}), wire.StatusCompleted, ""); result.Tier != tier {
			b.Fatalf("%s ran in tier %s", command, result.Tier)
		}
		times := race(30, 2*refill, func() { s.Run(command) }, process(s, "bash", "-c", command), func() { s.Run(empty) })
		b.atMost(what+", less an empty job", times[0].median()-times[2].median(), "unsandboxed", times[1].median(), 1.15)
	}

	library := stack.AddWorkspace(b)
	library.Bash(`cp -r --no-preserve=mode "$(go env GOROOT)"/src/. . && git init -q && git add -A &&
		git -c user.name=bench -c user.email=bench@example.com -c gc.auto=0 commit -qm source && sleep 1 && git status --short && sync`)
	compare(library, "git status over "+strings.TrimSpace(library.Bash("git ls-files | wc -l"))+" files", "git status", "true", wire.TierLow)

	project := stack.AddWorkspace(b)
	project.Bash(fmt.Sprintf("git clone -q %q . && sleep 1 && git status --short && sync", stacktest.Root(b)))
	compare(project, "a warm go build", "CGO_ENABLED=0 go build -trimpath ./client ./internal/workspace", ": >> go.mod", wire.TierMedium)
}

func largeChange(b *bench) {
	type cost struct {
		took   time.Duration
		memory megabytes
	}
	measure := func(files, rounds int) cost {
		stack := stacktest.Start(b, stacktest.Options{})
		inside, outside := stack.AddWorkspace(b), stack.AddWorkspace(b)
		plant(b, filepath.Join(outside.Workspace, "tree"), files)
		outside.Bash(fmt.Sprintf("tar cf tree.tar tree && rm -r tree && cp tree.tar %q && sync", inside.Workspace))
		before := memory(stack.Pid(), "status", "VmRSS")
		sandboxed := func(command string) func() {
			return func() {
				inside.Expect(inside.Do(wire.Intent{Command: command, Timeout: wire.MaxTimeout}), wire.StatusCompleted, "")
			}
		}
		plain := func(command string) func() { return process(outside, "bash", "-c", command+" && sync") }
		const unpack, remove = "tar xf tree.tar", "rm -r tree"
		times := race(rounds, time.Second, sandboxed(unpack), plain(unpack), sandboxed(remove), plain(remove))
		took := times[0].median() + times[2].median()
		b.atMost(fmt.Sprintf("unpacking, then deleting, %d files", files), took, "unsandboxed with sync", times[1].median()+times[3].median(), 1.5)
		return cost{took, memory(stack.Pid(), "status", "VmHWM") - before}
	}
	var usual, tenfold cost
	b.Step(func() { usual = measure(20_000, 3) })
	b.Step(func() { tenfold = measure(200_000, 1) })
	// Linear is 10, with room for noise.
	b.atMost("time at ten times the files", tenfold.took, "at 20,000", usual.took, 12)
	b.atMost("growth of memory at ten times the files", tenfold.memory, "at 20,000", usual.memory, 12)
}
