//go:build linux

package worker

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/carry"
	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/pathtree"
	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/statefile"
	"github.com/sluice/sluice/wire"
)

const (
	// A session keeps this many variables. Values past the other two bounds stay on the worker.
	maxExports       = 256
	maxShownValue    = 2 << 10
	maxShownExports  = 8 << 10
	maxExportName    = 128
	maxHiddenValue   = 100 << 10
	hiddenValuesName = "hidden"
)

// enterShell makes a command start where its session left off. The function that it returns takes
// how the command ended, and notes what the session is left with.
func (j *job) enterShell(b *box, command *sandbox.Command) (leave func(error) error, err error) {
	if j.home == nil {
		return func(err error) error { return err }, nil
	}
	shell := *cmp.Or(j.Shell, &ledger.Shell{})
	start := carry.Start{Previous: shell.Previous}
	isTool := j.Intent.Tool != ""
	if !isTool {
		if start.Unset, err = j.restoreVariables(shell, command.Env); err != nil {
			return nil, err
		}
	}
	inherited := command.Dir == shell.Dir
	roots := []string{sandbox.WorkspaceDir, sandbox.TmpDir, j.folder.Dir()}
	if inherited && !slices.ContainsFunc(roots, func(root string) bool { return pathtree.Within(root, command.Dir) }) {
		start.Dir, command.Dir = command.Dir, sandbox.WorkspaceDir
	}
	run, onHost := b.Sandbox.(*hostRun)
	// A background job would take the reports of the commands beside it.
	reads := onHost || b.home != "" && !j.Event.Background
	stays := inherited || shell.Dir == "" && command.Dir == sandbox.WorkspaceDir
	inert := isTool || onHost || stays && command.Env["BASH_ENV"] == "" && carry.Inert(command.Script)
	if start.Report = reads && !inert; reads {
		j.takeReport() // one that a crash left
	}
	script := command.Script
	if onHost {
		run.start = start
	} else {
		command.Script = start.Wrap(script)
	}
	return func(err error) error {
		var report carry.Report
		if reads {
			report = carry.Read(j.takeReport())
		} else if b.home == "" {
			j.say("since it had credentials, it ran without the session's $HOME and /tmp, and its directory and exports are not kept")
		}
		switch {
		case inherited && (errors.Is(err, sandbox.ErrWorkingDir) || report.NoDir):
			gone := shell.Dir
			shell.Dir, j.outcome.Shell, j.outcome.ExitCode = "", &shell, nil
			return &stopped{wire.StatusInvalid, fmt.Sprintf("the session's directory %s is gone, so nothing ran; the session is back at the top of the workspace", gone)}
		case !start.Report || err != nil || j.outcome.Status != wire.StatusCompleted || j.ctx.Err() != nil || j.takenBack():
		case report.Whole:
			if err := j.keepShell(shell, report); err != nil {
				j.say("the session keeps its earlier directory and variables: %v", err)
			}
		case report.TooLarge:
			j.say("the session keeps its earlier directory and variables: together they may take %d KiB", carry.MaxExports>>10)
		case carry.Matters(script):
			j.say("the session keeps its earlier directory and variables, because the command replaced its shell or the EXIT trap, or removed ~/%s", carry.File)
		}
		return err
	}, nil
}

// restoreVariables adds the shell's hidden values to env, and returns the names to unset.
func (j *job) restoreVariables(shell ledger.Shell, env map[string]string) (unset []string, err error) {
	for _, name := range shell.Unset {
		if env[name] == "" {
			unset = append(unset, name)
		}
	}
	for name, file := range shell.Hidden {
		if _, replaced := env[name]; !replaced {
			value, err := os.ReadFile(j.hiddenPath(file))
			if err != nil {
				return nil, fmt.Errorf("the session's variable %s is no longer on this worker; use a new session", name)
			}
			env[name] = string(value)
		}
	}
	return unset, nil
}

// takenBack reports whether the intent asks that a run like this one leave no trace.
func (j *job) takenBack() bool {
	return j.Intent.Apply == wire.ApplyNever || j.Intent.Apply == wire.ApplyOnSuccess && *j.outcome.ExitCode != 0
}

// takeReport reads and removes what the shell wrote. The command can have put anything in its place.
func (j *job) takeReport() []byte {
	path := filepath.Join(j.home.dir, sandbox.HomeFolder, carry.File)
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.ENOENT) {
		return nil
	}
	defer os.RemoveAll(path)
	if err != nil {
		return nil
	}
	file := os.NewFile(uintptr(fd), path)
	j.afterwards = append(j.afterwards, func() { file.Close() }) // which frees it, and takes a while
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	data, _ := io.ReadAll(io.LimitReader(file, carry.MaxReport)) // a part of it is not whole
	return data
}

func (j *job) hiddenPath(file string) string {
	return filepath.Join(j.home.dir, hiddenValuesName, filepath.Base(file))
}

// showable reports whether text may leave the worker as it is.
func (j *job) showable(text string) bool {
	_, secrets := j.worker.redactor.String(text)
	return secrets == 0 && len(text) <= maxShownValue && utf8.ValidString(text)
}

// keepShell puts into the outcome what the command changed of its session's shell.
func (j *job) keepShell(old ledger.Shell, report carry.Report) error {
	next := ledger.Shell{Dir: report.Dir, Previous: report.Previous, Env: maps.Clone(old.Env), Hidden: maps.Clone(old.Hidden), Unset: old.Unset}
	if next.Dir == sandbox.WorkspaceDir && old.Dir == "" {
		next.Dir = ""
	}
	if !j.showable(next.Dir + "\n" + next.Previous) {
		return errors.New("the directory's name is too long, is not UTF-8, or looks like a secret")
	}
	if len(report.Set)+len(report.Unset) > 0 {
		if err := j.changeExports(&next, report); err != nil {
			return err
		}
		j.dropHidden(old, next)
	}
	if !reflect.DeepEqual(old, next) {
		j.outcome.Shell = &next
	}
	return nil
}

func (j *job) changeExports(shell *ledger.Shell, report carry.Report) error {
	shell.Env, shell.Hidden = orEmpty(shell.Env), orEmpty(shell.Hidden)
	shell.Unset = slices.DeleteFunc(slices.Concat(shell.Unset, report.Unset), func(name string) bool {
		_, set := report.Set[name]
		return set
	})
	for _, name := range slices.Concat(report.Unset, slices.Collect(maps.Keys(report.Set))) {
		delete(shell.Env, name)
		delete(shell.Hidden, name)
	}
	if len(shell.Env)+len(shell.Hidden)+len(shell.Unset)+len(report.Set) > maxExports {
		return fmt.Errorf("a session holds at most %d", maxExports)
	}
	shown := 0
	for _, value := range shell.Env {
		shown += len(value)
	}
	for _, name := range slices.Sorted(maps.Keys(report.Set)) {
		value := report.Set[name]
		switch {
		case len(name) > maxExportName || len(value) > maxHiddenValue || !j.showable(name):
			return fmt.Errorf("a name is over %d bytes, or a value over %d KiB", maxExportName, maxHiddenValue>>10)
		case shown+len(value) <= maxShownExports && j.showable(name+"="+value):
			shell.Env[name], shown = value, shown+len(value)
		default:
			shell.Hidden[name] = strings.ToLower(rand.Text()[:12])
			if err := statefile.Write(j.hiddenPath(shell.Hidden[name]), []byte(value)); err != nil {
				return errorKind(err)
			}
		}
	}
	return nil
}

func orEmpty(m map[string]string) map[string]string {
	if m == nil {
		return map[string]string{}
	}
	return m
}

// dropHidden removes the values that neither shell has. The job may yet end with the older one.
func (j *job) dropHidden(old, next ledger.Shell) {
	used := slices.Concat(slices.Collect(maps.Values(old.Hidden)), slices.Collect(maps.Values(next.Hidden)))
	entries, _ := os.ReadDir(filepath.Join(j.home.dir, hiddenValuesName)) // most sessions have none
	for _, entry := range entries {
		if !slices.Contains(used, entry.Name()) {
			_ = os.Remove(j.hiddenPath(entry.Name())) // or with the session
		}
	}
}
