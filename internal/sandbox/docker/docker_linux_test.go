package docker

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/moby/moby/client"

	"github.com/sluice/sluice/internal/image"
	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/sandbox/docker/dockertest"
	"github.com/sluice/sluice/internal/sandbox/docker/supervisor"
	"github.com/sluice/sluice/internal/sandbox/guest"
	"github.com/sluice/sluice/internal/sandbox/loopback"
	"github.com/sluice/sluice/internal/sandbox/native"
	"github.com/sluice/sluice/internal/sandbox/sandboxtest"
	"github.com/sluice/sluice/internal/stacktest"
	"github.com/sluice/sluice/internal/testenv"
)

// whole is the run of all tests, as the owner of the daemon that they share.
type whole struct{ cleanups []func() }

func (*whole) Helper()                         {}
func (*whole) Failed() bool                    { return false }
func (w *whole) Cleanup(f func())              { w.cleanups = append(w.cleanups, f) }
func (*whole) Logf(format string, args ...any) { fmt.Printf(format+"\n", args...) }
func (*whole) Fatalf(format string, args ...any) {
	panic(fmt.Sprintf(format, args...))
}

var run whole

func TestMain(m *testing.M) {
	native.Init()
	supervisor.Init()
	m.Run()
	for _, cleanUp := range slices.Backward(run.cleanups) {
		cleanUp()
	}
}

var startShared = sync.OnceValue(func() string { return dockertest.Start(&run, 0).Host })

func needOwnDaemon(t testing.TB) {
	if reason := dockertest.Lacks(); reason != "" {
		testenv.Unavailable(t, reason)
	}
}

// shared returns the address of the daemon that tests share.
func shared(t testing.TB) string {
	if host := os.Getenv(dockertest.HostVariable); host != "" {
		return host
	}
	needOwnDaemon(t)
	return startShared()
}

func suiteFor(runtime string) sandboxtest.Suite {
	return sandboxtest.Suite{TextPaths: true, New: func(t testing.TB, hidden []string) sandbox.Backend {
		b, err := New(t.Context(), Options{Host: shared(t), Runtime: runtime, Dir: t.TempDir(), Hidden: hidden, Environ: os.Environ()})
		if err != nil {
			t.Fatal(err)
		}
		return b
	}}
}

func fixture(t testing.TB) *sandboxtest.Fixture {
	f := suiteFor("").Fixture(t)
	f.Backend = suiteFor("").Open(t)
	return f
}

// A container is slow to start. Unless everyVariable is set, each set-up gets only the cases in which
// it could differ from the native backend, or from the set-up before it.
const everyVariable, casesVariable = "SLUICE_TEST_EVERY", "SLUICE_TEST_CASES"

const usualCases = `isolation/identity,isolation/not the host,isolation/read-only,isolation/only its own,isolation/no capabilities,` +
	`isolation/no stray,isolation/host FIFO,isolation/host sockets,isolation/hidden file,workspace/writes go,workspace/a folder,workspace/no symlink,` +
	`limits/memory,limits/tasks,limits/cpu,limits/tmp,lifecycle/timeout,lifecycle/cancel,lifecycle/close while,lifecycle/input that,` +
	`portals/each side,home/planted,process/signals,process/ports,process/terminal,live/var tmp,live/events,` +
	`bash/streams,bash/signal state,bash/umask,bash/binary input,bash/parameters`

func TestConformance(t *testing.T) {
	t.Parallel()
	s := suiteFor("")
	if os.Getenv(everyVariable) == "" {
		s.Only = strings.Split(cmp.Or(os.Getenv(casesVariable), usualCases), ",")
	}
	s.Run(t)
}

// again runs cases of the suite as another user.
func again(t *testing.T, id int, host string, cases ...string) {
	sandboxtest.As(t, id, "TestConformance", dockertest.HostVariable+"="+host, casesVariable+"="+strings.Join(cases, ","))
}

func TestWithoutRoot(t *testing.T) {
	t.Parallel()
	needOwnDaemon(t)
	again(t, sandboxtest.UnprivilegedID, shared(t), "isolation/identity", "workspace/writes go", "live/var tmp")
}

func TestRootless(t *testing.T) {
	t.Parallel()
	needOwnDaemon(t)
	id, err := dockertest.RootlessID()
	if err != nil {
		testenv.Unavailable(t, err.Error())
	}
	again(t, id, dockertest.Start(t, id).Host, "isolation/no capabilities", "isolation/not the host", "workspace/writes go", "limits/tasks",
		"process/terminal", "live/var tmp")
}

func TestRootServesAnotherOwner(t *testing.T) {
	t.Parallel()
	needOwnDaemon(t)
	s := suiteFor("")
	s.Owner = sandboxtest.UnprivilegedID
	f := s.Fixture(t)
	f.Backend, f.Spec.Cache = s.Open(t), t.TempDir()
	f.Writable().Expect("touch file ~/.cache/file; id -u; stat -c %u file", fmt.Sprintf("%d\n%[1]d\n", s.Owner))
}

// TestRelayed has runc take the way that gVisor and Kata must.
func TestRelayed(t *testing.T) {
	t.Parallel()
	s := suiteFor("")
	direct := s.New
	s.New = func(t testing.TB, hidden []string) sandbox.Backend {
		b := direct(t, hidden)
		b.(*Backend).relay = true
		return b
	}
	if os.Getenv(everyVariable) == "" {
		s.Only = []string{"portals/each side", "loopback/with a portal"}
	}
	t.Run("portals", s.Portals)
	t.Run("loopback", s.Loopback)
}

func TestSessionWithANativeSandbox(t *testing.T) {
	t.Parallel()
	own, err := native.New(native.Options{Environ: os.Environ()})
	f := fixture(t).WithHome()
	f.Must(err)
	t.Cleanup(func() { f.Must(own.Close()) })
	var lo loopback.Loopback
	f.Spec.Loopback = "session"
	container := f.Start(sandbox.Command{Script: "echo one >~/a; echo ready; read; until " + sandboxtest.Call("127.0.0.1", 4001) +
		"; do sleep .01; done; cat /tmp/b; echo >>/tmp/b"}, &lo)
	container.Says("ready")
	f.Backend = own
	f.Expect("cat ~/a; echo two >/tmp/b; echo >>~/a", "one\n")
	f.Serve(&lo, nil, "[::1]:4001")
	container.Type("")
	container.Says("3", "two")
	container.Ends(0)
}

func TestGvisor(t *testing.T) {
	t.Parallel()
	testenv.Need(t, dockertest.Gvisor)
	s := suiteFor(dockertest.Gvisor)
	f := s.Fixture(t)
	f.Backend = s.Open(t)
	f.Write("file", "old\n")
	got := f.Writable().Run(sandbox.Command{
		Script: `{ cat; cat </dev/tcp/127.0.0.1/3128; } >>file; cat /proc/version; sleep 300 & exit 3`, Stdin: strings.NewReader("input\n"),
		Portals: []sandbox.Portal{{Network: "tcp", Address: "127.0.0.1:3128", Serve: func(conn net.Conn) { fmt.Fprintln(conn, "portal"); conn.Close() }}},
	})
	host, err := os.ReadFile("/proc/version")
	f.Must(err)
	if written, _ := os.ReadFile(f.Spec.Upper + "/file"); string(written) != "old\ninput\nportal\n" ||
		!strings.HasPrefix(got.Stdout, "Linux") || got.Stdout == string(host) || got.Exit != (sandbox.Exit{Code: 3, LeftBehind: true}) {
		t.Errorf("got %#v, and the file holds %q", got, written)
	}
}

func TestContainerSettings(t *testing.T) {
	t.Parallel()
	f := fixture(t)
	f.Spec.Profile = sandbox.Profile{Memory: 256 << 20, CPU: 1.5, Tasks: 64}
	name := f.Prepare().(*box).name
	got := stacktest.Succeed(t, dockertest.Command(shared(t), "inspect", name, "--format", `{{.Config.User}} {{.LogPath}}{{with .HostConfig}}`+
		`{{.CapDrop}} {{.CapAdd}} {{.SecurityOpt}} {{.ReadonlyRootfs}} {{.NetworkMode}} {{.LogConfig.Type}} {{.Memory}} {{.MemorySwap}} {{.CPUQuota}} {{.PidsLimit}}{{end}}`))
	want := fmt.Sprintf("%d:%d [ALL] [] [no-new-privileges] true none none 268435456 268435456 150000 80\n", guest.ID(os.Geteuid()), guest.ID(os.Getegid()))
	if got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestSupervisorOutlastsItsCommand(t *testing.T) {
	t.Parallel()
	fixture(t).Expect(`for signal in TERM INT HUP QUIT ABRT SEGV STOP KILL; do kill -$signal 1; done; ! ls /proc/1/fd 2>/dev/null && echo alive`, "alive\n")
}

func TestPrunedImageIsMadeAgain(t *testing.T) {
	t.Parallel()
	f := fixture(t)
	f.Expect("true", "")
	f.Must(f.Backend.(*Backend).removeRoots(t.Context()))
	f.Expect("echo again", "again\n")
}

// TestSameFilesAsNative compares the two backends under the host's root and under an image.
func TestSameFilesAsNative(t *testing.T) {
	t.Parallel()
	f := suiteFor("").Fixture(t)
	root, name, shown := dockertest.Root(t, "find", "cat", "sort"), newName(), f.Dir("/var/tmp")
	for _, file := range []string{"/var/lib/kept", "/var/tmp/covered", "/home/user/kept", "/etc/hostname"} {
		f.Write(root+file, "from the image\n")
	}
	dockertest.Import(t, shared(t), root, name)
	t.Cleanup(func() { stacktest.Succeed(t, dockertest.Command(shared(t), "rmi", name)) })
	store := &image.Store{Dir: t.TempDir(), Progress: func(string) {}, Daemon: func() (*client.Client, error) { return Connect(shared(t)) }}
	defer store.Close()
	unpacked, err := store.Open(t.Context(), image.DaemonPrefix+name, false)
	f.Must(err)

	f.Write(shown+"/tool", "")
	f.Write("sub/file", "")
	f.Spec.AtOwnPath, f.Spec.Cache, f.Spec.Profile.ReadOnly = true, t.TempDir(), []string{shown}
	own, err := native.New(native.Options{Environ: os.Environ()})
	f.Must(err)
	defer own.Close()
	backends := []sandbox.Backend{own, suiteFor("").Open(t)}
	for _, f.Spec.Profile.Image = range []*sandbox.Image{nil, unpacked} {
		var seen [2][]string
		for i, backend := range backends {
			f.Backend = backend
			// A masked file is of another type, and equally closed.
			got := f.Writable().Run(sandbox.Command{Script: `export -p; cat /etc/{passwd,group,hosts,hostname,resolv.conf} 2>&1
				find / -maxdepth 4 \( -path /proc -o -path /sys -o -path /dev -o -path /run/sluice -o -path /.dockerenv -o -path /usr/share \) -prune \
					-o \( ! -readable -o -size 0 -perm 666 \) -printf '%p closed\n' -prune -o -type f -printf '%p %s %m\n' -o -printf '%p %y %l\n' | sort`})
			seen[i] = strings.Split(got.Stdout+got.Stderr, "\n")
		}
		for i, lines := range seen {
			other := map[string]bool{}
			for _, line := range seen[1-i] {
				other[line] = true
			}
			if only := slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return other[line] }); len(only) > 0 {
				t.Errorf("with the image %v, only %s has %q", f.Spec.Profile.Image, backends[i].Name(), only)
			}
		}
		fromImage := f.Spec.Profile.Image != nil
		for line, want := range map[string]bool{
			shown + "/tool 0 755": true, "/workspace/sub/file 0 755": true, "/var/lib/kept 15 755": fromImage, "/home/user/kept 15 755": fromImage,
			"/usr/sbin d ": !fromImage, "/var/tmp/covered 15 755": false,
		} {
			if slices.Contains(seen[0], line) != want {
				t.Errorf("with the image %v, %q is listed: %t", f.Spec.Profile.Image, line, !want)
			}
		}
	}
}
