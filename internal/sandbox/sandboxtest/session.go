//go:build linux

package sandboxtest

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/sandbox/loopback"
	"github.com/sluice/sluice/internal/testenv"
)

// WithHome gives later sandboxes a new Home.
func (f *Fixture) WithHome() *Fixture {
	f.Spec.Home = f.Dir("")
	for _, name := range []string{sandbox.HomeFolder, sandbox.TmpFolder} {
		f.Must(os.Mkdir(filepath.Join(f.Spec.Home, name), 0o700))
	}
	return f
}

// Job is a command that runs beside its test.
type Job struct {
	sandbox.Process
	Stdin io.WriteCloser

	f      *Fixture
	output *bufio.Reader
	done   chan struct{}
	exit   sandbox.Exit
}

// Start starts cmd in a new sandbox, as a member of lo unless that is nil.
func (f *Fixture) Start(cmd sandbox.Command, lo *loopback.Loopback) *Job {
	f.t.Helper()
	box, attached := f.Prepare(), make(chan sandbox.Process, 1)
	stdin, typed := io.Pipe()
	output, stdout, err := os.Pipe()
	f.Must(err)
	j := &Job{Stdin: typed, f: f, output: bufio.NewReader(output), done: make(chan struct{})}
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.Timeout = stdin, stdout, stdout, patience
	cmd.Attach = func(p sandbox.Process) { attached <- p }
	ctx, cancel := context.WithCancel(f.t.Context())
	f.t.Cleanup(func() { cancel(); output.Close(); typed.Close(); <-j.done })
	go func() {
		defer close(j.done)
		defer close(attached)
		defer stdout.Close()
		if lo != nil {
			defer lo.Share(&cmd)()
		}
		var err error
		if j.exit, err = box.Run(ctx, cmd); err != nil {
			f.t.Errorf("%s: %v", cmd.Script, err)
		}
	}()
	if j.Process = <-attached; j.Process == nil {
		f.t.FailNow()
	}
	return j
}

// Type sends a line of input.
func (j *Job) Type(line string) {
	j.f.t.Helper()
	_, err := fmt.Fprintln(j.Stdin, line)
	j.f.Must(err)
}

// Line returns the next line of output, without its end.
func (j *Job) Line() string {
	j.f.t.Helper()
	line, err := j.output.ReadString('\n')
	if err != nil {
		j.f.t.Fatalf("the output ended with %q", line)
	}
	return strings.TrimRight(line, "\r\n")
}

// Says checks the next lines of output.
func (j *Job) Says(lines ...string) {
	j.f.t.Helper()
	for _, want := range lines {
		if got := j.Line(); got != want {
			j.f.t.Fatalf("got %q, want %q", got, want)
		}
	}
}

// Ends checks the exit code, and returns the rest of the output.
func (j *Job) Ends(code int) string {
	j.f.t.Helper()
	rest, _ := io.ReadAll(j.output)
	if <-j.done; j.exit.Code != code || j.exit.TimedOut {
		j.f.t.Errorf("got %+v after %q, want code %d", j.exit, rest, code)
	}
	return string(rest)
}

// server listens at each address in its input, and answers with the number of bytes in the first line.
const server = `exec perl -MIO::Socket::IP -e '$| = 1; while (<STDIN>) { chomp;
	$s = IO::Socket::IP->new(LocalAddr => $_, Listen => 9, ReuseAddr => 1) or die $@;
	if (!fork) { while ($c = $s->accept) { print $c length(<$c>), "\n"; close $c } }
	close $s; print "open\n" }'`

// Serve starts a job that listens at the addresses, and at each that it is later given.
func (f *Fixture) Serve(lo *loopback.Loopback, portals []sandbox.Portal, addresses ...string) *Job {
	f.t.Helper()
	testenv.Need(f.t, "perl")
	j := f.Start(sandbox.Command{Script: server, Portals: portals}, lo)
	for _, address := range addresses {
		j.Type(address)
		j.Says("open")
	}
	return j
}

// Call is a script that prints 3 if it reaches a job from [Fixture.Serve].
func Call(host string, port int) string {
	return fmt.Sprintf("{ echo hi >&0; cat; } 2>/dev/null <>/dev/tcp/%s/%d", host, port)
}

func greeter(port int) []sandbox.Portal {
	return []sandbox.Portal{{Network: "tcp", Address: fmt.Sprint("127.0.0.1:", port), Serve: func(conn net.Conn) {
		fmt.Fprintln(conn, "portal")
		conn.Close()
	}}}
}

// Home checks the folders that outlast a command.
func (s Suite) Home(t *testing.T) {
	s.each(t, cases{
		"it persists and is shared": func(t *testing.T, f *Fixture) {
			f.WithHome().Spec.Cache, f.Spec.AtOwnPath = f.Dir(""), true
			f.Write("file", "text\n")
			j := f.Start(sandbox.Command{Script: `echo 1 >~/a; echo 2 >/tmp/b; echo 3 >~/.cache/c; : >/dev/shm/own; echo ready; read; cat /tmp/d`}, nil)
			j.Says("ready")
			got := f.Writable().Run(sandbox.Command{Dir: sandbox.HomeDir,
				Script: `cat a /tmp/b .cache/c ` + f.Path("file") + `; ls /dev/shm; stat -c %U a /tmp; echo 4 >/tmp/d`})
			if got != (Result{Stdout: "1\n2\n3\ntext\nagent\nagent\n"}) {
				t.Errorf("got %#v", got)
			}
			j.Type("")
			j.Says("4")
			for _, path := range []string{f.Spec.Home + "/home/a", f.Spec.Home + "/tmp/b", f.Spec.Cache + "/c"} {
				_, err := os.Stat(path)
				f.Must(err)
			}
		},
		"planted links are not followed": func(t *testing.T, f *Fixture) {
			outside, top := f.Dir(""), strings.SplitN(f.Spec.Workspace, "/", 4)[2]
			f.WithHome().Expect("ln -s "+outside+" ~/.cache; ln -s "+outside+" /tmp/"+top+"; chmod 0 ~", "")
			f.Spec.Cache, f.Spec.AtOwnPath = f.Dir(""), true
			f.Write("file", "text\n")
			f.Expect("touch ~/.cache/x; stat -c %F ~/.cache; cat "+f.Path("file"), "directory\ntext\n")
			if left, _ := os.ReadDir(outside); len(left) > 0 {
				t.Errorf("%v was made through a link", left)
			}
			ahead := f.Prepare()
			f.Spec.Cache = ""
			if f.Expect("mv ~/.cache ~/moved", ""); ahead.Usable() {
				t.Error("a sandbox whose cache has moved counts as usable")
			}
		},
		"portals stay private": func(t *testing.T, f *Fixture) {
			at := func(path string) sandbox.Command {
				return sandbox.Command{Script: "test -S " + path, Portals: []sandbox.Portal{{Network: "unix", Address: path}}}
			}
			if _, err := f.RunIn(f.WithHome().Writable().Prepare(), at("/tmp/socket")); err == nil {
				t.Error("a portal was opened in the shared /tmp")
			}
			if got := f.Run(at(sandbox.PrivateDir + "/kit/socket")); got != (Result{}) {
				t.Errorf("got %#v", got)
			}
		},
	})
}

// Process checks the ways into a running command.
func (s Suite) Process(t *testing.T) {
	s.each(t, cases{
		"signals reach the group": func(t *testing.T, f *Fixture) {
			j := f.Start(sandbox.Command{Script: `trap 'echo outer' USR1; bash -c 'trap "echo inner; exit" USR1; echo ready; while sleep .01; do :; done' 2>/dev/null; exec cat`}, nil)
			j.Says("ready")
			f.Must(j.Signal(syscall.SIGUSR1))
			j.Says("inner", "outer")
			j.Type("late input")
			j.Says("late input")
			f.Must(j.Signal(syscall.SIGTERM))
			j.Ends(143)
		},
		"ports": func(t *testing.T, f *Fixture) {
			j := f.Writable().Serve(nil, greeter(4000), "127.0.0.1:4001", "0.0.0.0:4002", "[::1]:4003", "[::]:4004")
			ports, err := j.Ports()
			if err != nil || !slices.Equal(ports, []int{4001, 4002, 4003, 4004}) {
				t.Fatalf("got %v, %v", ports, err)
			}
			for _, port := range ports {
				conn, err := j.Dial(t.Context(), port)
				f.Must(err)
				fmt.Fprint(conn, strings.Repeat("x", 1e6))
				f.Must(conn.(interface{ CloseWrite() error }).CloseWrite())
				if got, err := io.ReadAll(conn); string(got) != "1000000\n" {
					t.Errorf("port %d gave %q, %v", port, got, err)
				}
				conn.Close()
			}
			for _, port := range []int{0, 4000, 4005} {
				if _, err := j.Dial(t.Context(), port); err == nil {
					t.Errorf("port %d was reached", port)
				}
			}
		},
		"terminal": func(t *testing.T, f *Fixture) {
			f.Spec.Terminal = true
			j := f.Start(sandbox.Command{Script: `[[ -t 0 && -t 1 && -t 2 ]] && stty -echo && stty size; echo $TERM >/dev/tty; set -m
				bash -c 'echo front; exec sleep 300'; echo $? >&2; cat; cat; exit 7`}, nil)
			j.Says("40 120", "xterm-256color", "front")
			f.Must(j.Signal(syscall.SIGTERM))
			fmt.Fprint(j.Stdin, "no line end")
			j.Stdin.Close()
			if rest := j.Ends(7); !strings.HasSuffix(rest, "143\r\nno line end") {
				t.Errorf("got %q", rest)
			}
		},
		"REPLs": func(t *testing.T, f *Fixture) {
			testenv.Need(t, "python3", "node")
			f.Spec.Terminal = true
			for _, program := range []string{"python3", "node"} {
				got := f.Run(sandbox.Command{Script: program, Stdin: strings.NewReader("1234*2\n")})
				if got.Exit != (sandbox.Exit{}) || !strings.Contains(got.Stdout, "> ") || !strings.Contains(got.Stdout, "2468") {
					t.Errorf("%s gave %#v", program, got)
				}
			}
		},
	})
}

// Loopback checks that a session's commands, and no others, reach each other.
func (s Suite) Loopback(t *testing.T) {
	all := cases{}
	for name, portals := range map[string][]sandbox.Portal{"shared": nil, "with a portal": greeter(4000)} {
		all[name] = func(t *testing.T, f *Fixture) {
			var lo loopback.Loopback
			if portals == nil {
				f.Spec.Loopback = name
			}
			first := f.Serve(&lo, portals, "127.0.0.1:4001", "[::1]:4002")
			f.Spec.Loopback = name
			second := f.Start(sandbox.Command{Script: Call("127.0.0.1", 4001) + ";" + Call("::1", 4002) + ";" +
				Call("127.0.0.1", 4000) + " || echo no portal; until " + Call("127.0.0.1", 4003) + "; do sleep .01; done; read"}, &lo)
			second.Says("3", "3", "no portal")
			first.Type("127.0.0.1:4003")
			second.Says("3")

			f.Spec.Loopback = "another"
			f.Refused(Call("127.0.0.1", 4001))
			first.Stdin.Close()
			first.Ends(0)
			// The port is free again at once.
			f.Spec.Loopback = name
			f.Serve(&lo, nil, "127.0.0.1:4003")
		}
	}
	s.each(t, all)
}
