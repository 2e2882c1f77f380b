//go:build linux

package sandboxtest

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/sandbox/guest"
	"github.com/sluice/sluice/internal/testenv"
)

// Isolation checks what a command is and what it cannot reach.
func (s Suite) Isolation(t *testing.T) {
	s.alone(t, "no host environment", func(t *testing.T) {
		t.Setenv("HOST_ONLY", "marker")
		f := s.Fixture(t)
		f.Backend = s.Open(t)
		f.Expect(`! { env; cat /proc/*/environ; } | grep -a HOST_ONLY`, "")
	})
	s.alone(t, "no trace of another job's network", func(t *testing.T) {
		f := s.Fixture(t)
		f.Backend = s.Open(t)
		const trace = `grep -E 'lo:.*[1-9]' /proc/net/dev; tail -n +2 /proc/net/tcp; test ! -w /proc/sys/net/ipv4/ip_default_ttl`
		f.Expect(trace, "")
		f.Expect(`echo 2>/dev/null >/dev/udp/127.0.0.1/9; grep -cE 'lo:.*[1-9]' /proc/net/dev`, "1\n")
		f.Expect(trace, "")
		const name = "readlink /proc/self/ns/net"
		first, second := f.Prepare(), f.Prepare()
		a, errA := f.RunIn(first, sandbox.Command{Script: name})
		b, errB := f.RunIn(second, sandbox.Command{Script: name})
		if errA != nil || errB != nil || a == b {
			t.Errorf("two sandboxes gave %#v, %v and %#v, %v", a, errA, b, errB)
		}
	})
	s.alone(t, "hidden paths", s.hiddenPaths)
	s.alone(t, "hidden file replaced", s.hiddenFileReplaced)
	s.each(t, cases{
		"identity": func(t *testing.T, f *Fixture) {
			uid, gid := guest.ID(cmp.Or(s.Owner, os.Geteuid())), guest.ID(cmp.Or(s.Owner, os.Getegid()))
			f.Write("file", "")
			f.Views(func() {
				f.Expect(`id -u; id -g; id -un; stat -c %u:%g . file; echo $HOME $USER $HOSTNAME`,
					fmt.Sprintf("%d\n%d\nagent\n%[1]d:%[2]d\n%[1]d:%[2]d\n/home/agent agent sluice\n", uid, gid))
			})
		},
		"not the host's root": func(t *testing.T, f *Fixture) {
			f.Expect(`test ! -O /usr && test ! -r /etc/shadow && test ! -w /proc/sys/kernel/core_pattern`, "")
		},
		"read-only root": func(t *testing.T, f *Fixture) {
			f.Refused("for dir in / /etc /usr /dev /home /workspace; do mkdir $dir/sluice-test && exit; done; touch /etc/passwd")
			places := "/tmp /var/tmp ~ /dev/shm"
			if strings.Contains(strings.Join(os.Environ(), " "), "/var/tmp/") { // a toolchain there takes the place of the link
				places = "/tmp ~ /dev/shm"
			}
			f.Expect(`for d in `+places+`; do cp /bin/true $d/true && $d/true && rm $d/true || exit; done`, "")
		},
		"scratch is private": func(t *testing.T, f *Fixture) {
			hosts := f.Dir("/tmp")
			f.Expect(`touch /tmp/a ~/a /dev/shm/a`, "")
			// Toolchains may be shown below these folders, so they need not be empty.
			f.Expect(`test ! -e `+hosts+` && find /tmp ~ /dev/shm -maxdepth 1 ! -type d`, "")
		},
		"only its own loopback": func(t *testing.T, f *Fixture) {
			server, err := net.Listen("tcp", "127.0.0.1:0")
			f.Must(err)
			defer server.Close()
			f.Refused(fmt.Sprintf(": </dev/tcp/127.0.0.1/%d", server.Addr().(*net.TCPAddr).Port))
			f.Expect(`tail -n +2 /proc/net/route | grep -v ^lo; true`, "")
			testenv.Need(t, "perl")
			f.Expect(`perl -MIO::Socket::INET -e '$s = IO::Socket::INET->new(Listen => 1, LocalAddr => "localhost") or die;
				IO::Socket::INET->new("localhost:" . $s->sockport) or die'`, "")
		},
		"base environment": func(t *testing.T, f *Fixture) {
			f.Expect(`echo $TERM $PAGER $GIT_TERMINAL_PROMPT; x=é; echo ${#x}; ! $EDITOR`, "dumb cat 0\n1\n")
		},
		"no capabilities": func(t *testing.T, f *Fixture) {
			f.Expect(`grep -E '^(Cap(Inh|Prm|Eff|Amb)|NoNewPrivs|Seccomp):' /proc/self/status | cut -f2 | xargs`,
				strings.Repeat("0000000000000000 ", 4)+"1 2\n")
			testenv.Need(t, "unshare")
			f.Refused("unshare --user true")
		},
		"no terminal": func(t *testing.T, f *Fixture) {
			f.Refused(": </dev/tty")
			f.Expect(`test ! -t 0 && test ! -t 1 && test ! -t 2 && exec 3<>/dev/ptmx && test -t 3`, "")
		},
		"no stray descriptors or processes": func(t *testing.T, f *Fixture) {
			f.Views(func() {
				f.Expect(`ls /proc/$$/fd; for p in /proc/[0-9]*; do [[ $p == /proc/$$ || $p == /proc/1 ]] || echo $p; done`, "0\n1\n2\n")
			})
		},
		"host FIFO": func(t *testing.T, f *Fixture) {
			f.Must(unix.Mkfifo(f.Path("fifo"), 0o666))
			f.Own(f.Path("fifo"))
			fifo, err := unix.Open(f.Path("fifo"), unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
			f.Must(err)
			defer unix.Close(fifo)
			f.Views(func() {
				f.Expect(`test -p fifo && for p in fifo `+f.Path("fifo")+`; do echo leak 1<>$p; done; test -p fifo`, "")
				if n, _ := unix.Read(fifo, make([]byte, 16)); n > 0 {
					t.Errorf("the host's FIFO was written in %+v", f.Spec)
				}
			})
			f.Expect(`mkfifo /tmp/own; echo fine >/tmp/own & cat /tmp/own`, "fine\n")
		},
		"host sockets": func(t *testing.T, f *Fixture) {
			testenv.Need(t, "perl")
			for name, kind := range map[string]int{"stream": unix.SOCK_STREAM, "dgram": unix.SOCK_DGRAM} {
				socket, err := unix.Socket(unix.AF_UNIX, kind|unix.SOCK_CLOEXEC, 0)
				f.Must(err)
				defer unix.Close(socket)
				f.Must(unix.Bind(socket, &unix.SockaddrUnix{Name: f.Path(name)}))
				if f.Own(f.Path(name)); kind == unix.SOCK_STREAM {
					f.Must(unix.Listen(socket, 16))
				}
			}
			f.Views(func() {
				f.Expect(`test -S stream && test -S dgram && perl -MSocket -e 'for (@ARGV) {
					socket S, AF_UNIX, SOCK_STREAM, 0 and connect S, pack_sockaddr_un "$_/stream" and print "connected in $_\n";
					socketpair S, T, AF_UNIX, SOCK_DGRAM, 0 and send S, "x", 0, pack_sockaddr_un "$_/dgram" and print "sent in $_\n";
				}' /workspace `+f.Spec.Workspace, "")
			})
			f.Writable()
			f.Expect(`perl -MIO::Socket::UNIX -e '$s = IO::Socket::UNIX->new(Local => "/tmp/s", Listen => 1) and IO::Socket::UNIX->new("/tmp/s") or die'`, "")
		},
		"profile paths": func(t *testing.T, f *Fixture) {
			for _, parent := range []string{"", "/var/tmp"} {
				dir := f.Dir(parent)
				f.Write(dir+"/shown/file", "shown\n")
				f.Write(dir+"/beside", "")
				f.Must(os.Symlink("shown", dir+"/link"))
				f.Spec.Profile.ReadOnly = []string{dir + "/link"}
				f.Expect("cat "+dir+"/link/file; ls "+dir, "shown\nlink\nshown\n")
				f.Refused("echo >" + dir + "/link/file")
			}
			f.Spec.Profile.ReadOnly = []string{f.Path("missing")}
			if _, err := f.Backend.Prepare(t.Context(), f.Spec); err == nil || !strings.Contains(err.Error(), "missing") {
				t.Errorf("a missing path gave %v", err)
			}
		},
	})
}

func (s Suite) hiddenPaths(t *testing.T) {
	for _, parent := range []string{"", "/var/tmp"} {
		f := s.Fixture(t)
		f.Spec.Workspace = f.Dir(parent)
		shown := f.Dir(parent)
		f.Spec.Profile.ReadOnly = []string{shown}
		f.Write("plain", "marker")
		f.Write(shown+"/plain", "marker")
		f.Write("a/state/key", "marker")
		f.Must(os.Symlink(f.Write("b/real", "marker"), f.Path("link")))
		f.Backend = s.Open(t, f.Path("a/state"), f.Path("a/state/key"), f.Path("link"), f.Path("absent"),
			f.Write("config", "marker"), f.Write(shown+"/token", "marker"))
		f.Views(func() {
			want := "/workspace/plain\n" + shown + "/plain\n"
			if f.Spec.AtOwnPath {
				want += f.Path("plain") + "\n"
			}
			f.Expect(`mv a c; mv config d; ln b/real e; grep -Rls marker /workspace `+shown+" "+f.Spec.Workspace+"; true", want)
		})
	}

	f := s.Fixture(t)
	state := f.Spec.Workspace
	f.Write("key", "")
	f.Spec.Workspace = filepath.Dir(f.Write("scratch/file", ""))
	f.Backend = s.Open(t, state)
	f.Views(func() { f.Expect("ls; test ! -e "+state+"/key", "file\n") })
}

func (s Suite) hiddenFileReplaced(t *testing.T) {
	f := s.Fixture(t)
	f.Backend = s.Open(t, f.Write("config", "old"), f.Path("later"))
	f.Views(func() {
		box := f.Prepare()
		f.Must(os.Rename(f.Write("new", "secret"), f.Path("config")))
		got, err := f.RunIn(box, sandbox.Command{Script: "cat config"})
		if err != nil || got.Stdout != "" {
			t.Errorf("in %+v: %#v, %v", f.Spec, got, err)
		}
	})
	box := f.Prepare()
	if f.Write("later", "secret"); box.Usable() {
		t.Error("a sandbox that would show a new hidden file is usable")
	}
}
