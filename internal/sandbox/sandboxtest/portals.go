//go:build linux

package sandboxtest

import (
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"syscall"
	"testing"

	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/testenv"
)

// Portals checks the sockets inside a sandbox that the worker serves.
func (s Suite) Portals(t *testing.T) {
	const address, dial = "127.0.0.1:3128", "/dev/tcp/127.0.0.1/3128"
	tcp := func(serve func(net.Conn)) []sandbox.Portal {
		return []sandbox.Portal{{Network: "tcp", Address: address, Serve: serve}}
	}
	expect := func(t *testing.T, f *Fixture, script string, portals []sandbox.Portal, stdout string) {
		t.Helper()
		if got := f.Run(sandbox.Command{Script: script, Portals: portals}); got != (Result{Stdout: stdout}) {
			t.Errorf("%s\n got %#v\nwant %q", script, got, stdout)
		}
	}
	s.each(t, cases{
		"each side can end its half": func(t *testing.T, f *Fixture) {
			testenv.Need(t, "perl")
			count := func(conn net.Conn) {
				defer conn.Close()
				n, _ := io.Copy(io.Discard, conn)
				fmt.Fprintln(conn, n)
			}
			portals := append(tcp(count), sandbox.Portal{Network: "unix", Address: "/tmp/lent/agent.sock", Serve: count})
			expect(t, f.Writable(), `perl -MIO::Socket -e 'for $s (IO::Socket::INET->new("`+address+`"), IO::Socket::UNIX->new("/tmp/lent/agent.sock")) {
				print $s "x" x 3e6; shutdown $s, 1; print <$s> }'`, portals, "3000000\n3000000\n")

			// The second portal repeats what the first heard after its CloseWrite.
			heard := make(chan []byte, 1)
			portals = append(tcp(func(conn net.Conn) {
				defer conn.Close()
				fmt.Fprint(conn, strings.Repeat("x", 5e6))
				_ = conn.(interface{ CloseWrite() error }).CloseWrite() // wc shows whether it worked
				words, _ := io.ReadAll(conn)
				heard <- words
			}), sandbox.Portal{Network: "tcp", Address: "127.0.0.1:3129", Serve: func(conn net.Conn) {
				defer conn.Close()
				fmt.Fprintf(conn, "%s", <-heard)
			}})
			expect(t, f.Writable(), "{ wc -c; echo bye >&0; } <>"+dial+"; cat </dev/tcp/127.0.0.1/3129", portals, "5000000\nbye\n")
		},
		"more connections than are served at once": func(t *testing.T, f *Fixture) {
			expect(t, f, `for ((i = 0; i < 300; i++)); do exec {fd}<>`+dial+`; fds+=($fd); done
				for fd in ${fds[@]}; do echo >&$fd; read -ru $fd word; all+=$word; done; echo ${#all}`, tcp(func(conn net.Conn) {
				defer conn.Close()
				if _, err := conn.Read(make([]byte, 1)); err == nil {
					fmt.Fprintln(conn, "x")
				}
			}), "300\n")
		},
		"they end with the command": func(t *testing.T, f *Fixture) {
			served, release := make(chan net.Conn, 1), make(chan struct{})
			defer close(release)
			got, err := f.RunIn(f.Prepare(), sandbox.Command{Script: "head -1 <" + dial, Portals: tcp(func(conn net.Conn) {
				served <- conn
				fmt.Fprintln(conn, "open")
				<-release
			})})
			if err != nil || got != (Result{Stdout: "open\n"}) {
				t.Fatalf("got %#v, %v", got, err)
			}
			if _, err := (<-served).Write([]byte{0}); err == nil || errors.Is(err, syscall.EPIPE) {
				t.Error("a connection is still open")
			}
			f.Refused(": <" + dial)
		},
		"only their own sandbox has them": func(t *testing.T, f *Fixture) {
			other := f.Prepare()
			expect(t, f, "cat <"+dial, tcp(func(conn net.Conn) {
				defer conn.Close()
				got, err := f.RunIn(other, sandbox.Command{Script: ": <" + dial})
				fmt.Fprint(conn, got.Code, err)
			}), "1 <nil>")
		},
		"bad addresses": func(t *testing.T, f *Fixture) {
			for _, portals := range [][]sandbox.Portal{
				{{Network: "tcp", Address: "0.0.0.0:3128"}}, {{Network: "tcp", Address: "127.0.0.1:0"}}, {{Network: "udp", Address: address}},
				{{Network: "unix", Address: "/tmp/../workspace/s"}}, {{Network: "unix", Address: "/tmp/" + strings.Repeat("s", 200)}},
				append(tcp(nil), tcp(nil)...),
			} {
				got, err := f.RunIn(f.Writable().Prepare(), sandbox.Command{Script: "echo ran", Portals: portals})
				if err == nil || !strings.Contains(err.Error(), portals[0].Address) || got.Stdout != "" {
					t.Errorf("%+v gave %#v, %v", portals, got, err)
				}
			}
		},
	})
}
