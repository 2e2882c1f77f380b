// Package dockertest runs Docker daemons for tests and benchmarks, each with its own data root and
// socket. It never uses the system's daemon unasked.
package dockertest

import (
	"encoding/json/v2"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/sandbox/sandboxtest"
	"github.com/sluice/sluice/internal/stacktest"
)

const (
	// HostVariable names a daemon for tests to share, in place of one that they start.
	HostVariable = "SLUICE_TEST_DOCKER"
	// RootlessUser is an account with subordinate ids, which .ci/setup/docker.sh makes.
	RootlessUser = "sluice-rootless"
	// Gvisor is the name of the runtime that a daemon has if runsc is installed.
	Gvisor = "runsc"
)

// Lacks says why no daemon can be started here, or is empty.
func Lacks() string {
	if _, err := exec.LookPath("dockerd"); err != nil {
		return "dockerd is not installed"
	} else if os.Geteuid() != 0 {
		return "only root can start a Docker daemon"
	}
	return ""
}

// RootlessID returns the user and group id of [RootlessUser].
func RootlessID() (int, error) {
	account, err := user.Lookup(RootlessUser)
	if err != nil {
		return 0, fmt.Errorf("%w; .ci/setup/docker.sh adds it", err)
	}
	return strconv.Atoi(account.Uid)
}

// Daemon is a Docker daemon that ends with the test.
type Daemon struct {
	// Process is the last that Up started.
	*stacktest.Process
	// Host is its address. Root and [sandboxtest.UnprivilegedID] can use it.
	Host string

	t   stacktest.T
	dir string
	uid int
}

// Start starts a daemon of root's or, if uid is not 0, a rootless one.
func Start(t stacktest.T, uid int) *Daemon {
	t.Helper()
	dir := stacktest.TempDir(t)
	d := &Daemon{Host: "unix://" + filepath.Join(dir, "docker.sock"), t: t, dir: dir, uid: uid}
	settings := map[string]any{}
	if path, err := exec.LookPath(Gvisor); err == nil {
		// Older versions take every network namespace of a recent kernel for the host's.
		settings["runtimes"] = map[string]any{Gvisor: map[string]any{"path": path, "runtimeArgs": []string{"--network=none"}}}
	}
	if strings.Contains(stacktest.Succeed(t, exec.Command("dockerd", "--version")), " 20.10.") {
		settings["deprecated-key-path"] = dir + "/key.json" // else it goes in /etc/docker
	}
	text, err := json.Marshal(settings)
	stacktest.Must(t, errors.Join(err, os.WriteFile(filepath.Join(dir, "daemon.json"), text, 0o644)))
	stacktest.Must(t, os.Chown(dir, uid, uid))
	t.Cleanup(func() { _ = unix.Unmount(filepath.Join(dir, "data"), unix.MNT_DETACH) }) // left by one that was killed
	d.Up()
	return d
}

// Up starts the daemon, for the first time or again.
func (d *Daemon) Up() {
	d.t.Helper()
	args := []string{
		"dockerd", "--config-file", d.dir + "/daemon.json", "--data-root", d.dir + "/data", "--exec-root", d.dir + "/exec",
		"--pidfile", d.dir + "/pid", "--host", d.Host, "--bridge=none", "--iptables=false", "--ip-forward=false", "--ip-masq=false",
	}
	if d.uid != 0 {
		// As dockerd-rootless.sh does, without a network of its own.
		args = append([]string{"rootlesskit", "--state-dir", d.dir + "/kit", "--copy-up=/etc", "--copy-up=/run", "--propagation=rslave",
			"sh", "-c", `rm -f /run/docker /run/containerd && exec "$@"`, "sh"}, args...)
	} else {
		args = append(args, "--group", strconv.Itoa(sandboxtest.UnprivilegedID))
	}
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir, cmd.Env = d.dir, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + d.dir}
	if d.uid != 0 {
		cmd.Env = append(cmd.Env, "XDG_RUNTIME_DIR="+d.dir)
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(d.uid), Gid: uint32(d.uid)}}
	}
	d.Process = stacktest.Launch(d.t, cmd, "API listen on")
	started := d.Process
	d.t.Cleanup(func() { started.Stop(syscall.SIGTERM) })
}

// Command prepares a docker command line for the daemon at host.
func Command(host string, args ...string) *exec.Cmd {
	return exec.Command("docker", append([]string{"--host", host}, args...)...)
}

// Root makes a folder with bash, the named programs and their libraries, as the root of an image.
func Root(t stacktest.T, programs ...string) string {
	t.Helper()
	dir := stacktest.TempDir(t)
	stacktest.Succeed(t, exec.Command("bash", append([]string{"-euc", `
		cd "$0" && mkdir -p usr/bin etc && ln -s usr/bin bin
		for name in bash env "$@"; do cp "$(type -P "$name")" usr/bin; done
		ldd usr/bin/* | grep -oE '[[:space:]]/[^ ]+' | sort -u | xargs cp --parents -Lt .`, dir}, programs...)...))
	return dir
}

// Import makes an image of a folder in the daemon at host.
func Import(t stacktest.T, host, dir, name string) {
	t.Helper()
	stacktest.Succeed(t, exec.Command("bash", "-euc", `set -o pipefail; tar -C "$0" -c . | docker --host "$1" import - "$2"`, dir, host, name))
}
