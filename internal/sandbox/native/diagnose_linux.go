package native

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/sandbox/confine"
	"github.com/sluice/sluice/internal/sandbox/idmap"
	"github.com/sluice/sluice/internal/sandbox/native/cgroup"
	"github.com/sluice/sluice/internal/sandbox/probe"
	"github.com/sluice/sluice/internal/sandbox/toolchain"
	"github.com/sluice/sluice/internal/sandbox/view"
)

const (
	fixOverlay = "use Linux 5.12 or later with the overlay module, keep the state folder on a local file system with " +
		"user extended attributes (ext4, XFS, Btrfs; in a container, a volume), and have no mount below the workspace"
	fixSeccomp  = "use a kernel built with CONFIG_SECCOMP_FILTER"
	fixListener = "a container manager holds this process's one seccomp listener; run the worker outside it"
	fixLandlock = "use Linux 5.19 or later, with landlock in the lsm= boot parameter"
)

// NamespacesCheck names the finding of [Diagnose] on which all sandboxes depend.
const NamespacesCheck = "user namespaces"

var errNoNamespaces = errors.New("this host does not let Sluice make namespaces")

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
	held := func(limit sandbox.Limit, controller string) sandbox.Enforcement {
		if h, ok := cgroup.Find(tree.Hierarchies, controller); ok && h.V2 {
			return sandbox.Enforcement{Limit: limit, By: "cgroup v2"}
		} else if ok {
			return sandbox.Enforcement{Limit: limit, By: "cgroup v1"}
		}
		return confine.WithoutCgroup(limit, fmt.Sprintf("there is no cgroup (%v); give the worker a cgroup of its own: start it with "+
			"`systemd-run --user --scope -p Delegate=yes` (as root, without --user) or from a unit with Delegate=yes; "+
			"on cgroup v1, run it as root", tree.Missing[controller]))
	}
	return []sandbox.Enforcement{
		held(sandbox.LimitMemory, cgroup.Memory), held(sandbox.LimitCPU, cgroup.CPU), held(sandbox.LimitTasks, cgroup.Pids),
		{Limit: sandbox.LimitTmp, By: "tmpfs"},
	}
}

// Diagnose tries out what sandboxes need, by building some on a temporary folder.
func Diagnose() []sandbox.Check {
	check := func(name string, required bool, err error, detail, fix string) sandbox.Check {
		if err != nil {
			return sandbox.Check{Name: name, Required: required, Detail: strings.TrimSuffix(err.Error(), ": "+fix), Fix: fix}
		}
		return sandbox.Check{Name: name, OK: true, Required: required, Detail: detail}
	}
	bash, bashErr := view.FindBash(toolchain.Discover(os.Environ()))
	checks := []sandbox.Check{check("bash", true, bashErr, bash, view.FixBash)}

	tree := cgroup.Open()
	limits := enforcement(tree)
	b, err := newBackend(Options{Environ: os.Environ()}, tree, confine.LandlockVersion())
	if err == nil {
		defer b.Close()
		err = b.probe(false, false)
	}
	if bashErr == nil {
		checks = append(checks, check(NamespacesCheck, true, err, "a sandbox was built and ran a command", fixNamespaces()))
	}
	if err == nil {
		checks = append(checks, check("overlay", true, b.probe(true, false), "tried under "+os.TempDir(), fixOverlay))
		if b.config.IDs > 0 {
			checks = append(checks, check("id-mapped mounts", false, b.probe(true, true), "workspaces may belong to root", idmap.Fix))
		}
	}

	checks = append(checks, check("seccomp", true, probeSeccomp(0), "filters can be installed", fixSeccomp),
		check("folder renames", false, probeSeccomp(unix.SECCOMP_FILTER_FLAG_NEW_LISTENER), "a seccomp listener completes them on the overlay", fixListener),
		landlockCheck(confine.LandlockVersion()))
	for _, e := range limits {
		checks = append(checks, sandbox.Check{Name: string(e.Limit) + " limit", OK: e.Fix == "", Detail: "held by " + e.By, Fix: e.Fix})
	}
	if groups, _ := os.Getgroups(); idmap.Available() == 0 && slices.ContainsFunc(groups, func(g int) bool { return g != os.Getegid() }) {
		checks = append(checks, sandbox.Check{Name: "supplementary groups", OK: true, Detail: view.FixGroups})
	}
	return checks
}

func landlockCheck(version int) sandbox.Check {
	c := sandbox.Check{Name: "Landlock", OK: version > 0, Detail: fmt.Sprintf("ABI %d", version)}
	if version == 0 {
		c.Detail, c.Fix = "absent: read-only jobs are slower, and FIFOs in system folders and toolchains are not guarded", fixLandlock
	} else if version < confine.LandlockSockets {
		c.Detail += ": read-only jobs have no Unix sockets"
	}
	return c
}

// probe runs a command in a new workspace. Under a root worker that belongs to nobody, unless
// rootOwned is set.
func (b *Backend) probe(overlay, rootOwned bool) error {
	return probe.Run(b, probe.Options{Overlay: overlay, AsNobody: b.config.IDs > 0 && !rootOwned})
}

// Refused reports whether an error of [New] means that the host forbids namespaces.
func Refused(err error) bool { return errors.Is(err, errNoNamespaces) }
