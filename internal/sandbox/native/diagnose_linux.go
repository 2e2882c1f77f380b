package native

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/sandbox/native/cgroup"
	"github.com/sluice/sluice/internal/sandbox/toolchain"
)

const (
	fixBash    = "install bash 4.4 or later"
	fixOverlay = "use Linux 5.12 or later with the overlay module, keep the state folder on a local file system with " +
		"user extended attributes (ext4, XFS, Btrfs; in a container, a volume), and have no mount below the workspace"
	fixIDMapped = "give the workspace to a user and group other than root, or keep it and the state folder on ext4, " +
		"XFS or Btrfs under Linux 5.19 or later"
	fixGroups = "a worker that is not root can change only files of its own user and primary group (others give " +
		"\"Value too large for defined data type\"); chgrp them, start the worker with `sg GROUP`, or run it as root"
	fixSeccomp  = "use a kernel built with CONFIG_SECCOMP_FILTER"
	fixListener = "a container manager holds this process's one seccomp listener; run the worker outside it"
	fixLandlock = "use Linux 5.19 or later, with landlock in the lsm= boot parameter"

	probeTimeout = 30 * time.Second
)

var errNoNamespaces = errors.New("this host does not let Sluice make namespaces")

// Check is one finding about the host.
type Check struct {
	Name string
	OK   bool
	// Required is set if jobs cannot run without it.
	Required    bool
	Detail, Fix string
}

// fixNamespaces names the likeliest reason why namespaces are refused here.
func fixNamespaces() string {
	return namespaceAdvice(func(path string) (string, bool) {
		text, err := os.ReadFile(path)
		return strings.TrimSpace(string(text)), err == nil
	}, os.Geteuid() == 0)
}

func namespaceAdvice(read func(path string) (string, bool), root bool) string {
	sysctl := func(name string) string {
		value, _ := read("/proc/sys/" + strings.ReplaceAll(name, ".", "/"))
		return value
	}
	for _, kind := range []string{"user", "mnt", "pid", "net", "ipc", "uts"} {
		if name := "user.max_" + kind + "_namespaces"; sysctl(name) == "0" {
			return "allow them with `sudo sysctl -w " + name + "=15000`"
		}
	}
	_, docker := read("/.dockerenv")
	_, podman := read("/run/.containerenv")
	switch {
	case !root && sysctl("kernel.unprivileged_userns_clone") == "0":
		return "allow them with `sudo sysctl -w kernel.unprivileged_userns_clone=1`"
	case docker || podman:
		return "this is a container: start it with --privileged, or run the worker on the host"
	case !root && sysctl("kernel.apparmor_restrict_unprivileged_userns") == "1":
		return "AppArmor restricts them: give this program a profile with the rule `userns,`, " +
			"or run `sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0`"
	}
	return "Sluice needs Linux 5.12 or later on amd64 or arm64 with user namespaces, room under the user.max_*_namespaces " +
		"sysctls, and no chroot, container or systemd setting (RestrictNamespaces, ProtectProc, ProtectKernelTunables) that forbids them"
}

// Enforcement reports how each limit is held.
func (b *Backend) Enforcement() []sandbox.Enforcement {
	return enforcement(b.cgroups)
}

func enforcement(tree *cgroup.Tree) []sandbox.Enforcement {
	held := func(limit sandbox.Limit, controller, fallback, weakness string) sandbox.Enforcement {
		if h, ok := cgroup.Find(tree.Hierarchies, controller); ok && h.V2 {
			return sandbox.Enforcement{Limit: limit, By: "cgroup v2"}
		} else if ok {
			return sandbox.Enforcement{Limit: limit, By: "cgroup v1"}
		}
		e := sandbox.Enforcement{Limit: limit, By: fallback}
		if weakness != "" {
			e.Fix = fmt.Sprintf("%s, since there is no cgroup (%v); give the worker a cgroup of its own: start it with "+
				"`systemd-run --user --scope -p Delegate=yes` (as root, without --user) or from a unit with Delegate=yes; "+
				"on cgroup v1, run it as root", weakness, tree.Missing[controller])
		}
		return e
	}
	tasks := ""
	if !kernelAtLeast(5, 14) {
		tasks = "the user's other processes count too"
	}
	return []sandbox.Enforcement{
		held(sandbox.LimitMemory, cgroup.Memory, "polling", "a command can exceed the limit between two polls"),
		held(sandbox.LimitCPU, cgroup.CPU, "CPU affinity", "the limit is rounded up to whole cores and a command can lift it"),
		held(sandbox.LimitTasks, cgroup.Pids, "RLIMIT_NPROC", tasks),
		{Limit: sandbox.LimitTmp, By: "tmpfs"},
	}
}

func kernelAtLeast(major, minor int) bool {
	var name unix.Utsname
	version := make([]int, 2)
	if unix.Uname(&name) == nil {
		_, _ = fmt.Sscanf(unix.ByteSliceToString(name.Release[:]), "%d.%d", &version[0], &version[1])
	}
	return slices.Compare(version, []int{major, minor}) >= 0
}

// Diagnose tries out what sandboxes need, by building some on a temporary folder.
func Diagnose() []Check {
	check := func(name string, required bool, err error, detail, fix string) Check {
		if err != nil {
			return Check{Name: name, Required: required, Detail: strings.TrimSuffix(err.Error(), ": "+fix), Fix: fix}
		}
		return Check{Name: name, OK: true, Required: required, Detail: detail}
	}
	bash, bashErr := findBash(toolchain.Discover(os.Environ()))
	checks := []Check{check("bash", true, bashErr, bash, fixBash)}

	tree := cgroup.Open()
	limits := enforcement(tree)
	b, err := newBackend(Options{Environ: os.Environ()}, tree, landlockVersion())
	if err == nil {
		defer b.Close()
		err = b.probe(false, false)
	}
	if bashErr == nil {
		checks = append(checks, check("user namespaces", true, err, "a sandbox was built and ran a command", fixNamespaces()))
	}
	if err == nil {
		checks = append(checks, check("overlay", true, b.probe(true, false), "tried under "+os.TempDir(), fixOverlay))
		if b.config.IDs > 0 {
			checks = append(checks, check("id-mapped mounts", false, b.probe(true, true), "workspaces may belong to root", fixIDMapped))
		}
	}

	checks = append(checks, check("seccomp", true, probeSeccomp(0), "filters can be installed", fixSeccomp),
		check("folder renames", false, probeSeccomp(unix.SECCOMP_FILTER_FLAG_NEW_LISTENER), "a seccomp listener completes them on the overlay", fixListener),
		landlockCheck(landlockVersion()))
	for _, e := range limits {
		checks = append(checks, Check{Name: string(e.Limit) + " limit", OK: e.Fix == "", Detail: "held by " + e.By, Fix: e.Fix})
	}
	if groups, _ := os.Getgroups(); availableIDs() == 0 && slices.ContainsFunc(groups, func(g int) bool { return g != os.Getegid() }) {
		checks = append(checks, Check{Name: "supplementary groups", OK: true, Detail: fixGroups})
	}
	return checks
}

func landlockCheck(version int) Check {
	c := Check{Name: "Landlock", OK: version > 0, Detail: fmt.Sprintf("ABI %d", version)}
	if version == 0 {
		c.Detail, c.Fix = "absent: read-only jobs are slower, and FIFOs in system folders and toolchains are not guarded", fixLandlock
	} else if version < landlockSockets {
		c.Detail += ": read-only jobs have no Unix sockets"
	}
	return c
}

// probe runs a command in a new workspace. Under a root worker that belongs to nobody, unless
// rootOwned is set.
func (b *Backend) probe(overlay, rootOwned bool) error {
	dir, err := os.MkdirTemp("", "sluice-probe-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	spec, script := sandbox.Spec{Workspace: filepath.Join(dir, "workspace")}, "true"
	folders := []string{spec.Workspace}
	if overlay {
		spec.Upper, spec.Work, script = filepath.Join(dir, "upper"), filepath.Join(dir, "work"), ": >file"
		folders = append(folders, spec.Upper, spec.Work)
		// The overlay leaves a folder with no permissions in its work folder.
		defer func() { _ = os.Chmod(filepath.Join(spec.Work, "work"), 0o700) }()
	}
	for _, folder := range folders {
		if err = errors.Join(err, os.Mkdir(folder, 0o700)); b.config.IDs > 0 && !rootOwned {
			err = errors.Join(err, os.Chown(folder, minIDs-2, minIDs-2))
		}
	}
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
	defer cancel()
	s, err := b.prepare(ctx, spec)
	if err != nil {
		return err
	}
	defer s.Close()
	var stderr strings.Builder
	exit, err := s.Run(ctx, sandbox.Command{Script: script, Stderr: &stderr})
	if err == nil && exit.Code != 0 {
		err = fmt.Errorf("a test command exited with %d: %s", exit.Code, strings.TrimSpace(stderr.String()))
	}
	return err
}
