// Package view works out what a sandbox shows, so that it is the same in every backend.
package view

import (
	"errors"
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/sandbox/guest"
	"github.com/sluice/sluice/internal/sandbox/pathset"
	"github.com/sluice/sluice/internal/sandbox/toolchain"
)

// FixBash says what a host without bash needs.
const FixBash = "install bash 4.4 or later"

// Host is what all the sandboxes of a worker may show, and must hide, of its machine.
type Host struct {
	Tools toolchain.Set

	hidden []string
	bash   string
	env    []string
}

// NewHost hides files and folders wherever they lie. A workspace or cache inside a hidden folder is
// still shown, since its Spec names it. environ only serves to find toolchains.
func NewHost(hidden, environ []string) (*Host, error) {
	h := &Host{Tools: toolchain.Discover(environ)}
	for _, path := range slices.Concat(hidden, h.Tools.Secrets) {
		if path == "" {
			continue
		}
		path, err := filepath.Abs(path)
		if err != nil {
			return nil, err
		}
		h.hidden = append(h.hidden, path)
	}
	var err error
	if h.bash, err = FindBash(h.Tools); err != nil {
		return nil, err
	}
	h.env = startEnv(h.bash, h.Tools.Env)
	return h, nil
}

// FindBash prefers the system's bash to one that a job could have put on PATH.
func FindBash(tools toolchain.Set) (string, error) {
	for _, dir := range append([]string{"/bin", "/usr/bin"}, tools.Path...) {
		if path, err := exec.LookPath(filepath.Join(dir, "bash")); err == nil && pathset.Covers(tools.Entries, path) {
			return path, nil
		}
	}
	return "", errors.New("bash was not found: " + FixBash)
}

func (h *Host) shell(image *sandbox.Image) (bash string, env []string) {
	if image != nil {
		return image.Bash, startEnv(image.Bash, image.Env)
	}
	return h.bash, h.env
}

// withTerminal also turns off Python's newer REPL, which indents typed lines a second time.
func withTerminal(env []string) []string {
	env = slices.DeleteFunc(slices.Clone(env), func(entry string) bool { return strings.HasPrefix(entry, "TERM=") })
	return append(env, "TERM=xterm-256color", "PYTHON_BASIC_REPL=1")
}

func startEnv(bash string, extra map[string]string) (list []string) {
	env := map[string]string{}
	maps.Copy(env, extra)
	maps.Copy(env, guest.Env())
	// The real PATH comes with the command. While it starts, bash must not search the
	// workspace: an overlay would remember the misses after the host had added the files.
	env["PATH"], env["SHELL"], env["BASH_ENV"] = filepath.Dir(bash), bash, startupFile
	for _, name := range slices.Sorted(maps.Keys(env)) {
		list = append(list, name+"="+env[name])
	}
	return list
}
