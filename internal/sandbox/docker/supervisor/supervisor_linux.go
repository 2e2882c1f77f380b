package supervisor

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"path/filepath"

	"github.com/libp2p/go-yamux/v5"
	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/sandbox/fdio"
)

// Init must be called first in main, and in TestMain. In a container it never returns.
func Init() {
	if len(os.Args) != 2 || os.Args[0] != Program {
		return
	}
	err := errors.New("unknown mode")
	switch mode := os.Args[1]; {
	case mode == modeEnter:
		err = enter()
	case os.Getpid() != 1:
		err = errors.New("not the container's first process")
	case mode == ModeServe:
		err = serve()
	case mode == ModeTidy:
		err = tidy()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		unix.Exit(1)
	}
	unix.Exit(0)
}

func tidy() error {
	spent, err := os.ReadDir(Trash)
	for _, entry := range spent {
		err = errors.Join(err, os.RemoveAll(filepath.Join(Trash, entry.Name())))
	}
	return err
}

type supervisor struct {
	session *yamux.Session
	// handover carries listeners to the worker. It is nil if the link is relayed.
	handover *net.UnixConn
	family   *family
}

func serve() error {
	// The command has the same user, and may send any signal. The kernel keeps only unhandled ones
	// from a first process, and Go handles all.
	signal.Notify(make(chan os.Signal, 1))
	s := &supervisor{}
	err := s.connect()
	var streams [4]net.Conn
	for i := 0; i < len(streams) && err == nil; i++ {
		streams[i], err = s.session.Accept()
	}
	if err != nil {
		return err
	}
	orders, answers := gob.NewDecoder(streams[0]), gob.NewEncoder(streams[0])
	answer := func(exit sandbox.Exit, err error) {
		a := Answer{Exit: exit}
		if err != nil {
			a.Error = err.Error()
		}
		_ = answers.Encode(a) // reading the next order fails too
	}
	ctx, kill := context.WithCancel(context.Background())
	defer kill()
	for {
		var order Order
		switch err := orders.Decode(&order); {
		case err != nil:
			return nil //nolint:nilerr // the worker has let go
		case order.Setup != nil:
			if s.family, err = startFamily(order.Setup); err == nil {
				go s.acceptRequests()
			}
			answer(sandbox.Exit{}, err)
		case order.Run != nil:
			go func() {
				exit, err := s.family.run(ctx, order.Run, streams[1], streams[2], streams[3])
				streams[1].Close()
				streams[2].Close()
				answer(exit, err)
			}()
		case order.Kill:
			kill()
		}
	}
}

func (s *supervisor) connect() (err error) {
	stdout, at := fdio.Pollable(unix.Stdout, "stdout"), &net.UnixAddr{Name: Socket}
	var link net.Conn
	kind := byte(Direct)
	if link, err = net.DialUnix("unix", nil, at); err != nil {
		link, kind = stdio{stdout, fdio.Pollable(unix.Stdin, "stdin")}, Relayed
	} else if s.handover, err = net.DialUnix("unix", nil, at); err != nil {
		return err
	}
	if _, err := stdout.Write([]byte{kind}); err != nil {
		return err
	}
	s.session, err = yamux.Server(link, LinkConfig(kind == Relayed), nil)
	return err
}

// stdio is the standard streams as a connection.
type stdio struct {
	*os.File
	in io.Reader
}

func (s stdio) Read(p []byte) (int, error) { return s.in.Read(p) }
func (stdio) LocalAddr() net.Addr          { return &net.UnixAddr{} }
func (stdio) RemoteAddr() net.Addr         { return &net.UnixAddr{} }
