//go:build linux

package trial

import (
	"encoding/json/v2"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/sandbox/docker/dockertest"
	"github.com/sluice/sluice/internal/stacktest"
)

// victim returns the state of a job that was applied during the rolling restart.
func (r *Trial) victim() ledger.Event {
	for _, id := range slices.Sorted(maps.Keys(r.jobs)) {
		if j := r.jobs[id]; j.calm {
			if last, err := r.ledger().Last(r.ctx, j.agent, id); err == nil && last.Applied() {
				return last
			}
		}
	}
	r.T.Fatalf("the run applied too few jobs to break a promise with")
	return ledger.Event{}
}

// editLine replaces the victim's line in the given copies.
func (r *Trial) editLine(folders []string, edit func(line string, victim ledger.Event) string) {
	victim := r.victim()
	w := r.workers[slices.IndexFunc(r.workers, func(w *worker) bool { return w.Name == victim.Workspace })]
	for name, content := range r.readTree(w.folder) {
		for line := range strings.Lines(content) {
			if strings.HasPrefix(line, victim.ID+" ") && slices.Contains(folders, filepath.Dir(name)) {
				stacktest.Must(r.T, os.WriteFile(filepath.Join(w.folder, name), []byte(strings.Replace(content, line, edit(line, victim), 1)), 0o644))
			}
		}
	}
}

// strandIntent has JetStream acknowledge an intent that no dispatcher will see.
func (r *Trial) strandIntent() {
	if !r.publish(r.ctx, r.newJob("stranded", agents[0], r.workers[0], 0, "")) {
		r.T.Fatalf("the intent was not acknowledged")
	}
}

func (r *Trial) endTwice() {
	again := r.victim().Next(ledger.Ended)
	data, err := json.Marshal(again)
	stacktest.Must(r.T, err)
	_, err = r.JS.Publish(r.ctx, ledger.JobSubject(again.Agent, again.ID), data)
	stacktest.Must(r.T, err)
}

func (r *Trial) applyTwice() {
	r.editLine(copies, func(line string, _ ledger.Event) string { return line + line })
}

func (r *Trial) applyInPart() {
	r.editLine(copies[1:2], func(string, ledger.Event) string { return "" })
}

func (r *Trial) applyLostAttempt() {
	r.editLine(copies, func(_ string, victim ledger.Event) string {
		return fmt.Sprintf("%s %d.000000\n", victim.ID, victim.Submitted.Add(-time.Second).Unix())
	})
}

func (r *Trial) loseCalmJob() {
	victim := r.victim()
	stacktest.Must(r.T, r.ledger().Purge(r.ctx, ledger.JobSubject(victim.Agent, victim.ID), victim.Revision+1))
}

func (r *Trial) alterCopy() {
	r.query("INSERT INTO records SELECT seq, time, subject, concat(data, ' '), step FROM records WHERE seq = 1")
}

// leaveProcess kills a worker's stand-in, whose child lives on until its input is closed.
func (r *Trial) leaveProcess() {
	input, keepOpen, err := os.Pipe()
	stacktest.Must(r.T, err)
	defer input.Close()
	r.T.Cleanup(func() { keepOpen.Close() })
	cmd := exec.Command("bash", "-c", "cat <&0 >/dev/null 2>&1 & echo ready; wait")
	cmd.Stdin = input
	parent := stacktest.Launch(r.T, cmd, "ready")
	r.belonging.add(parent.Pid())
	parent.Stop(syscall.SIGKILL)
}

func (r *Trial) leaveMount() {
	stacktest.Must(r.T, unix.Mount("sluice-chaos", r.Workspace, "tmpfs", 0, "size=4k"))
	r.T.Cleanup(func() { stacktest.Must(r.T, unix.Unmount(r.Workspace, unix.MNT_DETACH)) })
}

// leaveCgroup makes one of the workers' cgroups again, and locks it as a worker does against others' sweeps.
func (r *Trial) leaveCgroup() {
	if len(r.belonging.cgroups) == 0 {
		r.T.Fatalf("the workers had no cgroups")
	}
	path := r.belonging.cgroups[0]
	stacktest.Must(r.T, os.Mkdir(path, 0o755))
	lock, err := os.Open(path)
	stacktest.Must(r.T, err)
	r.T.Cleanup(func() {
		defer lock.Close()
		stacktest.Must(r.T, os.Remove(path))
	})
	stacktest.Must(r.T, unix.Flock(int(lock.Fd()), unix.LOCK_EX))
}

func (r *Trial) leaveContainer() {
	if r.docker == nil {
		r.docker = dockertest.Start(r.T, 0)
	}
	dockertest.Import(r.T, r.docker.Host, r.workers[0].folder, "leftover")
	r.runDocker("create", "leftover", "true")
}
