package docker

import (
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/pkg/stdcopy"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/sandbox/docker/supervisor"
	"github.com/sluice/sluice/internal/sandbox/guest"
	"github.com/sluice/sluice/internal/sandbox/pathset"
	"github.com/sluice/sluice/internal/sandbox/view"
)

const (
	// cpuPeriod is the kernel's default, in microseconds.
	cpuPeriod = 100_000
	// gvisorThreads is how many of the host's tasks gVisor gets for each of the container's.
	gvisorThreads = 4
	// tidyAfter is how many folders the trash takes before it is emptied.
	tidyAfter = 64
	// maxComplaint bounds what is kept of the supervisor's standard error.
	maxComplaint = 2048
)

// closedContainer returns the settings that every container of the backend has.
func (b *Backend) closedContainer(l *layout, mode string) client.ContainerCreateOptions {
	host := &container.HostConfig{
		Runtime: b.daemon.runtime, Mounts: slices.Collect(maps.Values(l.mounts)),
		ReadonlyRootfs: true, CapDrop: []string{"ALL"}, SecurityOpt: []string{"no-new-privileges"},
		NetworkMode: "none", IpcMode: "private", CgroupnsMode: container.CgroupnsModePrivate,
		// A daemon that remaps users would make the workspace nobody's.
		UsernsMode: "host",
		LogConfig:  container.LogConfig{Type: "none"}, Init: new(false),
	}
	if b.daemon.selinux {
		// Else the host's folders would have to be relabelled.
		host.SecurityOpt = append(host.SecurityOpt, "label=disable")
	}
	return client.ContainerCreateOptions{Name: l.name, HostConfig: host, Config: &container.Config{
		Entrypoint: []string{supervisor.Program, mode}, Env: []string{supervisor.Env}, User: "0:0", Labels: b.labels(),
		Hostname: guest.Hostname, NetworkDisabled: true, StopSignal: "SIGKILL",
		OpenStdin: true, StdinOnce: true, AttachStdin: true, AttachStdout: true, AttachStderr: true,
	}}
}

// user returns the ids of the container's first process.
func (s *box) user() (uid, gid int) {
	if s.backend.daemon.rootless {
		return 0, 0
	}
	return guest.ID(s.UID), guest.ID(s.GID)
}

func (s *box) tmpfsOptions(mode string) string {
	uid, gid := s.user()
	return fmt.Sprintf("exec,nosuid,nodev,%s,uid=%d,gid=%d,mode=%s", view.ScratchOptions(s.Spec.Profile), uid, gid, mode)
}

// jobContainer adds a sandbox's user and limits.
func (s *box) jobContainer(l *layout) client.ContainerCreateOptions {
	o, profile, held := s.backend.closedContainer(l, supervisor.ModeServe), s.Spec.Profile, s.backend.daemon.held
	host := o.HostConfig
	uid, gid := s.user()
	if s.backend.daemon.rootless {
		// The supervisor needs both to give the shell a user namespace. The shell has its own filter.
		host.CapAdd = []string{"SETFCAP"}
		host.SecurityOpt = append(host.SecurityOpt, "seccomp=unconfined")
	}
	o.Config.User = fmt.Sprintf("%d:%d", uid, gid)
	host.Tmpfs = map[string]string{}
	for dir, mode := range l.scratch() {
		host.Tmpfs[dir] = s.tmpfsOptions(mode)
	}
	if held[sandbox.LimitMemory] && profile.Memory > 0 {
		host.Memory, host.MemorySwap = profile.Memory, profile.Memory
	}
	if held[sandbox.LimitCPU] && profile.CPU > 0 {
		host.CPUPeriod, host.CPUQuota = cpuPeriod, int64(profile.CPU*cpuPeriod)
	}
	if held[sandbox.LimitTasks] && profile.Tasks > 0 {
		host.PidsLimit = new(int64(profile.Tasks + supervisor.Threads))
		if s.backend.daemon.gvisor {
			*host.PidsLimit *= gvisorThreads
		}
	}
	return o
}

// attachment is a container's standard streams.
type attachment struct {
	client.HijackedResponse
	stdout *io.PipeReader
	// ended is closed with the streams. Only then may stderr be read.
	ended  chan struct{}
	stderr head
}

// head keeps the start of what is written to it.
type head struct{ strings.Builder }

func (h *head) Write(p []byte) (int, error) {
	h.Builder.Write(p[:min(len(p), maxComplaint-h.Len())])
	return len(p), nil
}

func (a *attachment) close() {
	a.Close()
	a.stdout.Close()
}

// awaitEnd gives the supervisor a moment to exit, and reports whether it has. That costs the daemon
// less than killing it.
func (a *attachment) awaitEnd() bool {
	select {
	case <-a.ended:
		return true
	case <-time.After(time.Second):
		return false
	}
}

// complaint returns why the supervisor has ended, in its own words.
func (a *attachment) complaint() string {
	if !a.awaitEnd() {
		return ""
	}
	return strings.TrimSpace(a.stderr.String())
}

// launch creates and starts a container. The caller removes it, even after an error.
func (b *Backend) launch(ctx context.Context, l *layout, o client.ContainerCreateOptions) (*attachment, error) {
	var created client.ContainerCreateResult
	var err error
	for _, again := range []bool{false, true} {
		if o.Config.Image, err = b.importRoot(ctx, l.root, again); err == nil {
			created, err = b.client.ContainerCreate(ctx, o)
		}
		if !errdefs.IsNotFound(err) {
			break
		}
	}
	if err != nil {
		return nil, err
	}
	for _, warning := range created.Warnings {
		if strings.Contains(warning, "discarded") && !strings.Contains(warning, "namespace") {
			return nil, fmt.Errorf("the daemon dropped a limit: %s", warning)
		}
	}
	streams, err := b.client.ContainerAttach(ctx, created.ID, client.ContainerAttachOptions{Stream: true, Stdin: true, Stdout: true, Stderr: true})
	if err != nil {
		return nil, err
	}
	stdout, w := io.Pipe()
	a := &attachment{HijackedResponse: streams.HijackedResponse, stdout: stdout, ended: make(chan struct{})}
	go func() {
		defer close(a.ended)
		_, err := stdcopy.StdCopy(w, &a.stderr, a.Reader)
		w.CloseWithError(err)
	}()
	if _, err := b.client.ContainerStart(ctx, created.ID, client.ContainerStartOptions{}); err != nil {
		a.close()
		return nil, err
	}
	return a, nil
}

// tidy empties the trash in a container. An overlay that root has mounted leaves files of root's in
// its work folder, which no other worker can remove.
func (b *Backend) tidy(ctx context.Context) error {
	b.tidying.Lock()
	defer b.tidying.Unlock()
	if trash, err := os.ReadDir(b.home.path(trashDir)); len(trash) == 0 {
		return err
	}
	l := b.newLayout(newName())
	l.bind(b.home.path(trashDir), supervisor.Trash, false)
	l.root.add(view.EmptyDir, folder)
	// A supervisor that was built with cgo needs its libraries.
	l.show(slices.DeleteFunc(slices.Clone(b.host.Tools.Entries), func(e pathset.Entry) bool {
		return !pathset.Within(e.Path, "/usr", "/lib", "/lib64", "/nix/store")
	}))
	if l.err != nil {
		return l.err
	}
	o := b.closedContainer(l, supervisor.ModeTidy)
	o.HostConfig.CapAdd = []string{"DAC_OVERRIDE", "FOWNER"}
	defer b.removeContainer(context.WithoutCancel(ctx), l.name) //nolint:errcheck // a sweep tries again
	a, err := b.launch(ctx, l, o)
	if err != nil {
		return err
	}
	defer a.close()
	defer context.AfterFunc(ctx, a.close)()
	if <-a.ended; a.complaint() != "" {
		return fmt.Errorf("empty %s: %s", b.home.path(trashDir), a.complaint())
	}
	return ctx.Err()
}
